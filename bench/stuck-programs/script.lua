-- Never leaves one call of the interpreter. With OPPOSITE set, it uses other operations.
local function collatz(n)
  local steps = 0
  while n ~= 1 do
    n = n % 2 == 0 and n // 2 or 3 * n + 1
    steps = steps + 1
  end
  return steps
end

local text, real = "", 0.5
while os.getenv("OPPOSITE") do
  for _ in ("a b c d"):gmatch("%a") do
    text, real = #text > 40 and "" or text .. "x", -real ^ 1.0
  end
end

local lengths = {}
while true do
  for n = 1, 10000 do
    lengths[n % 100 + 1] = { n, collatz(n) }
  end
  io.stderr:write("repeat-done ", os.clock(), "\n")
end
