-- These files, joined as script.go lists them, are one script. It runs a batch
-- of operations, each with one letter, one key and one argument.
--
--   KEYS[1]    the state of the zone      ARGV[1]    what the client knows of it
--   KEYS[1+i]  operation i's key          ARGV[2]    the letters
--                                         ARGV[3]    the lease, in ms, for them all
--                                         ARGV[3+i]  operation i's argument
--
-- Redis builds a script's functions anew for every call, so the common cases
-- come first, and the script returns as soon as no operation is left.
--
-- The reply is the new state, the batch's grant number and the time, and then an
-- index, a word and a value for each operation that has more to say than "yes";
-- the last for an index counts. It is empty if all were releases of plain strings.
-- Operations run in no set order.
-- Numbers go to Redis as text, as some versions would write them with exponents.
--
-- A key with one holder and no waiter is a plain string,
--
--   grant id limit place queued label
--
-- and an operation's argument is that same text, less any grant not yet known.

local call, byte, keys, arguments = redis.call, string.byte, KEYS, ARGV
local ACQUIRE, TRY, RENEW, RELEASE = 97, 116, 114, 100 -- a, t, r, d

local letters = arguments[2]
local values = call('MGET', unpack(keys)) -- false for a key that is free, or a hash

-- Freeing a plain string needs neither the time nor the state.
local freed, left = {}, {}
for i = 1, #letters do
  if values[i + 1] == arguments[i + 3] and byte(letters, i) == RELEASE then
    freed[#freed + 1] = keys[i + 1]
  else
    left[#left + 1] = i
  end
end
if freed[1] then
  call('DEL', unpack(freed))
  if not left[1] then return left end
  for n = 1, #left do
    if values[left[n] + 1] then -- perhaps no longer
      values = call('MGET', unpack(keys))
      break
    end
  end
end
