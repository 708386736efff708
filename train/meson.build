foreach name : ['replay', 'stopwatch']
  executable(name, name + '.c', dependencies: worker)
endforeach
