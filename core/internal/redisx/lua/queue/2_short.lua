-- A contended mutex, the usual queue, stays one string while it is short:
--
--   0, when the last entry expires, the least lease that one has waited with,
--   and for each entry, holder first: expiry, start, grant, text less the grant
--
-- Here it is joined, and renewed or released by its holder. Anything else, an
-- expiry included, is left to the full operations, which turn it into a hash.

local SHORT, RECORD = '<Bdd', '<dddHc0'
local SHORT_SIZE = 1500 -- bytes; past that, copying them costs more than a hash does
local NEVER = 2 ^ 53

-- If it has done the operation, it returns the key's new value, and any word and
-- number for the reply.
local function on_short(letter, key, value, entry)
  local text, id = entry:match('^%d*( (%S+) 1 0 .*)$') -- exclusive, and first in its turn
  if not text then return end

  local _, horizon, shortest, expires, since, granted, holder, rest
  if byte(value) == 0 then
    _, horizon, shortest, expires, since, granted, holder, rest = unpack_struct('<BdddddHc0', value)
  else
    granted, holder = value:match('^(%d+)( %S+ 1 0 .*)$')
    if not holder then return end
    granted, expires, shortest, rest = granted + 0, now + call('PTTL', key) + 1, NEVER, #value + 1
    horizon, since = expires, math.min(now, (granted - granted % 1000) / 1000)
  end
  if expires <= now then return end

  local at, joining, retry = value:find(id .. ' ', 1, true), '', nil
  local holds = at and at == rest - #holder + 1
  if letter == ACQUIRE and #value < SHORT_SIZE and not at then
    joining = pack(RECORD, now + ttl, now, 0, #text, text)
    horizon, shortest, retry = max(horizon, now + ttl), math.min(shortest, ttl), math.min(shortest, expires - now)
  elseif letter == RENEW and holds then
    holder, expires = text, max(expires, now + ttl)
    horizon = max(horizon, expires)
  elseif letter == RELEASE and holds and rest <= #value then
    expires, _, _, holder, rest = unpack_struct(RECORD, value, rest)
    if expires <= now then return end
    since, granted = now, counter
  else
    return
  end

  if rest > #value and joining == '' then
    value, horizon = format('%.0f', granted) .. holder, expires
  else
    value = pack('<BdddddHc0', 0, horizon, shortest, expires, since, granted, #holder, holder) .. value:sub(rest) .. joining
  end
  call('SET', key, value, 'PX', horizon == now + ttl and arguments[3] or format('%.0f', horizon - now))
  if letter == RELEASE then tell(holder:match('%S+'), granted) end
  return value, retry and 'waiting' or letter == RENEW and 'granted', retry or granted
end

if not (paused or full) then
  local written, rest = {}, nil
  for _, i in ipairs(slow) do
    local key, letter = keys[i + 1], byte(letters, i)
    local value, ok, word, number = written[key] or values[i + 1], false, nil, nil
    -- A foreign value must not fail the batch. The full operation will report it.
    if value then ok, value, word, number = pcall(on_short, letter, key, value, arguments[i + 3]) end
    if not (ok and value) then
      rest = rest or {}
      rest[#rest + 1] = i
    else
      written[key] = value
      if word then say(i, word, number) end
    end
  end
  if not rest then
    return reply
  end
  slow = rest
end
