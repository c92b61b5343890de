-- The fast path. A key with one holder and no waiter is a plain string,
--
--   grant id limit place queued label
--
-- and an operation's argument is that same text, less the grant for an acquire.
-- All the grants made here are for different keys, so they share one number.

local slow, freed, grant
for i = 1, #letters do
  local letter, value, entry = letters:byte(i), values[i + 1], ARGV[i + 3]
  local done = false
  if letter == 100 then -- d: release
    if value == entry then
      freed = freed or {}
      freed[#freed + 1], done = KEYS[i + 1], true
    end
  elseif letter == 97 or letter == 116 then -- a: acquire, t: try
    if not (value or paused or full) then
      grant = grant or format('%.0f', counter)
      done = call('SET', KEYS[i + 1], grant .. entry, 'NX', 'PX', ARGV[3])
    end
  elseif letter == 114 then -- r: renew
    done = value == entry and call('PEXPIRE', KEYS[i + 1], ARGV[3])
  end
  if not done then
    slow = slow or {}
    slow[#slow + 1] = i
  end
end
if freed then
  call('DEL', unpack(freed))
end
if not slow then
  return reply -- before the cost of defining the functions below
end
