project('app', 'c')
sums = shared_library('sums', 'sums.c', '../semantics/probe.c')
executable('app', 'main.c', link_with: sums)
