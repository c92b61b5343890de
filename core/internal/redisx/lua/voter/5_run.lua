-- Runs a batch's operations on one key.
local function run(key, operations)
  for _, i in ipairs(operations) do
    local letter, text = letters:sub(i, i), arguments[i + 3]
    if on_lock[letter] then
      say(i, on_lock[letter](open(key), parse(text), letter))
    elseif letter == 'p' then
      say(i, probe(key))
    else
      say(i, on_mark(letter, key, text))
    end
  end
end
