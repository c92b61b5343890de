-- A voter gives each key to one attempt at a time. An attempt's id is
-- "process.entry.attempt.rank", and its owner is the first two of those.
--
-- A key with waiters, or whose holder is broken, is the MessagePack array
--
--   holder's text or '', its expiry, its start, broken, { {owner, rank, expiry}... }
--
-- Waiters are never granted here. The first by rank is told when the key is
-- free, and it is kept for that one. Ranks come from the clients, so all servers
-- choose alike, and the vote does not split.

local BROKEN, FREE = 0, 1 -- the news that an entry can be told
local MAX_WAITERS = 32 -- the rest get in as these leave
local PLACE_TIME = 1000 -- ms for which a waiter's place outlasts its last attempt

local function parse(text)
  local granted, id, owner, attempt, rank, place, queued, label =
      text:match('^(%d*) (([^ .]+%.%d+)%.(%d+)%.(%d+)) %d+ (%d+) (%d+) (.*)$')
  if not id then
    error('the key holds a value that is not a lock', 0)
  end
  return {
    text = text, grant = tonumber(granted) or 0, id = id, owner = owner, attempt = attempt + 0, rank = rank + 0,
    place = place + 0, queued = queued + 0, label = label,
  }
end

local function open(key)
  local lock, value = { key = key, waiters = {}, expires = 0, since = 0, broken = 0 }, call('GET', key)
  if value and value:byte() == 0x95 then
    local record = cmsgpack.unpack(value)
    if record[2] > now then
      lock.holder, lock.expires, lock.since, lock.broken = parse(record[1]), record[2], record[3], record[4]
    end
    for _, waiter in ipairs(record[5]) do
      if waiter[3] > now then lock.waiters[#lock.waiters + 1] = waiter end
    end
  elseif value then
    lock.holder, lock.expires = parse(value), now + call('PTTL', key) + 1
    lock.since = math.min(now, math.floor(lock.holder.grant / 1000))
  end
  return lock
end

local function save(lock)
  local value, horizon = lock.holder and lock.holder.text or '', lock.expires
  if lock.waiters[1] or lock.broken == 1 then
    value = cmsgpack.pack { value, lock.expires, lock.since, lock.broken, lock.waiters }
    for _, waiter in ipairs(lock.waiters) do horizon = math.max(horizon, waiter[3]) end
  end
  if horizon > now then
    call('SET', lock.key, value, 'PX', format('%.0f', horizon - now))
  else
    call('DEL', lock.key)
  end
end

local function leave(lock, want)
  for i, waiter in ipairs(lock.waiters) do
    if waiter[1] == want.owner then return table.remove(lock.waiters, i) end
  end
end

-- The place among the waiters that want has or would have. Rank 0 is the last.
local function place_of(lock, want)
  for i, waiter in ipairs(lock.waiters) do
    if want.rank > 0 and (want.rank < waiter[2] or want.rank == waiter[2] and want.owner < waiter[1]) then
      return i
    end
  end
  return #lock.waiters + 1
end

local function wait(lock, want)
  if want.rank > 0 and not full then
    table.insert(lock.waiters, place_of(lock, want), { want.owner, want.rank, now + math.min(ttl, PLACE_TIME) })
    lock.waiters[MAX_WAITERS + 1] = nil
  end
end

local function hold(lock, want)
  lock.holder, lock.expires, lock.since = want, now + ttl, now
end

local function free(lock)
  lock.holder, lock.expires, lock.broken = nil, 0, 0
end

local function holds(lock, want)
  return lock.holder and lock.holder.id == want.id
end

-- A refusal says for how many ms at most it stands, and for whose sake.
local function try(lock, want)
  if holds(lock, want) then
    return 'granted', lock.holder.grant
  elseif lock.holder and lock.holder.owner == want.owner and lock.holder.attempt < want.attempt then
    free(lock) -- its undo went astray
  end
  leave(lock, want)
  local word, value
  if lock.holder then
    word, value = 'waiting', { lock.expires - now, lock.holder.id }
  elseif paused then
    word, value = 'paused', paused_until - now
  elseif full then
    return 'failed', full
  elseif place_of(lock, want) > 1 then
    word, value = 'waiting', { lock.waiters[1][3] - now, lock.waiters[1][1] }
  else
    hold(lock, want)
    word, value = 'granted', want.grant
  end
  if word ~= 'granted' then wait(lock, want) end
  save(lock)
  return word, value
end

local function renew(lock, want)
  if not holds(lock, want) then
    return 'gone', 0
  elseif lock.broken == 1 then
    return 'broken', 0
  end
  if want.place >= lock.holder.place then lock.holder = want end
  lock.expires = math.max(lock.expires, now + ttl)
  save(lock)
  return 'done', 0
end

-- For an attempt that a majority has just confirmed, so it needs no vote.
local function restore(lock, want)
  if holds(lock, want) then
    return renew(lock, want)
  end
  leave(lock, want)
  if not lock.holder then hold(lock, want) end
  save(lock)
  return holds(lock, want) and 'done' or 'gone', 0
end

-- An undo ends one attempt, whose owner waits on. A release ends them all.
local function release(lock, want, letter)
  local held = holds(lock, want) or letter == 'd' and lock.holder and lock.holder.owner == want.owner
  if held then free(lock) end
  local waited = leave(lock, want)
  if letter == 'u' then wait(lock, want) end
  save(lock)
  if (held or waited) and not lock.holder and lock.waiters[1] then tell(lock.waiters[1][1], FREE) end
  return held and 'done' or 'gone', 0
end

local function break_hold(lock, want)
  local holder = lock.holder
  if not holder or holder.grant ~= want.grant or holder.place > want.place then
    return 'gone', 0
  end
  lock.broken = 1
  save(lock)
  tell(holder.owner, BROKEN)
  return 'done', 0
end

local function inspect(lock)
  local e = lock.holder
  if not e then
    return 'done', { 0, 0 }
  end
  return 'done', { 1, 0, e.label, 1, e.grant, e.place, now - lock.since, lock.expires - now - 1, e.queued, lock.broken }
end

local on_lock = { t = try, w = renew, r = renew, s = restore, u = release, d = release, b = break_hold, i = inspect }
