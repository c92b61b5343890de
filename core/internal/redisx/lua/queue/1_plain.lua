-- Takes free keys, and renews plain strings. Grants here and in short queues
-- share the batch's number: a key gets a second only if the same batch releases
-- the first, whose process has then stopped listening for it.

local slow, grant
for n = 1, #left do
  local i = left[n]
  local letter, value, entry, done = byte(letters, i), values[i + 1], arguments[i + 3], false
  if letter == RENEW then
    done = value == entry and call('PEXPIRE', keys[i + 1], arguments[3])
  elseif (letter == ACQUIRE or letter == TRY) and not (value or paused or full) then
    grant = grant or format('%.0f', counter)
    done = call('SET', keys[i + 1], grant .. entry, 'NX', 'PX', arguments[3])
  end
  if not done then
    slow = slow or {}
    slow[#slow + 1] = i
  end
end
if not slow then
  return reply
end
