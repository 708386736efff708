-- Handlers for the Lua workload that match strings until the file $PHASE_FILE exists, and then sort
-- tables in coroutines. The reply is the same either way, and so is the checksum.
local function match(seed, text)
  for _ = 1, 4 do
    text:gsub("(%a+) (%a+)", "%2 %1")
    string.format("%5d %q", seed, text):upper():find("[XYZ]+%d")
  end
end

local function sort(seed)
  local next_number = coroutine.wrap(function()
    while true do
      seed = seed * 48271 % 2147483647
      coroutine.yield(seed)
    end
  end)
  local numbers = {}
  for i = 1, 100 do
    table.insert(numbers, next_number())
  end
  table.sort(numbers)
end

local work = io.open(os.getenv("PHASE_FILE")) and sort or match
return setmetatable({}, { __index = function()
  return function(seed, text)
    work(seed, text)
    return "done"
  end
end })
