-- Has wrk send $REQUEST, less the last character, which keeps the shell from cutting off newlines.
local text = os.getenv("REQUEST"):sub(1, -2)

function request()
  return text
end
