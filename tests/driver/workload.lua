-- Touches the parser, the virtual machine, the collector and most of the standard library.
local function primes(limit)
  return coroutine.wrap(function()
    local composite = {}
    for n = 2, limit do
      if not composite[n] then
        coroutine.yield(n)
        for multiple = n * n, limit, n do composite[multiple] = true end
      end
    end
  end)
end
local words, hash = {}, 0
for p in primes(200000) do
  hash = (hash * 31 ~ p << 3) % 1000000007
  words[#words + 1] = string.format("%x:%5.2f", p, math.sqrt(p) * math.sin(p))
end
table.sort(words, function(a, b) return a:reverse() < b:reverse() end)
local text = table.concat(words, " ")
print(#words, hash, #text, text:sub(1, 80), select(2, text:gsub("(%x+):%-(%d)", "%2")))

local Vector = {}
Vector.__index = Vector
Vector.__add = function(a, b) return setmetatable({ a[1] + b[1], a[2] // 2 + b[2] }, Vector) end
Vector.__tostring = function(v) return ("<%d, %d>"):format(v[1], v[2]) end
local sum = setmetatable({ 0, 0 }, Vector)
for i = 1, 100000 do sum = sum + setmetatable({ i, -i }, Vector) end
print(sum)

local finalised = 0
for _ = 1, 1000 do setmetatable({}, { __gc = function() finalised = finalised + 1 end }) end
collectgarbage()
do
  local _ <close> = setmetatable({}, { __close = function() print("closed", finalised) end })
end
print(pcall(error, "plain", 0))
print(pcall(load("return 1 + {}", "=chunk")))
print(load("x = = 1", "=chunk"))
local fib = load(string.dump(load("local function f(n) return n < 2 and n or f(n-1) + f(n-2) end return f(...)")))
print(fib(25), string.unpack("<i2dz", string.pack("<i2dz", -7, 1 / 3, "end")))
print(utf8.len("añ€😀"), utf8.char(8364), math.tointeger(2 ^ 53), tonumber("0x1p-2"), os.date("!%F", 86400))
local file = io.tmpfile()
file:write(text):seek("set", 1000)
print(file:read(40))
