-- A mark is a Paxos register, and a voter is one of its acceptors. It keeps
-- "promised accepted expiry text": two ballots, a time or 0 for never, and text
-- that only clients read. The argument is "ballot ttl text".

local PROMISE_TIME = 5000 -- ms for which ballots outlast an expired or absent text

local function on_mark(letter, key, argument)
  local ballot, lasts, proposed = argument:match('^(%d+) (%d+) (.*)$')
  local promised, accepted, expires, text = (call('GET', key) or '0 0 1 '):match('^(%d+) (%d+) (%d+) (.*)$')
  if not promised then
    return 'failed', 'the key holds a value that is not a mark'
  end
  ballot, lasts, promised, accepted, expires = ballot + 0, lasts + 0, promised + 0, accepted + 0, expires + 0
  if expires > 0 and expires <= now then text = '' end

  local agreed = letter == 'g' or ballot > promised or letter == 'c' and ballot == promised
  if agreed and letter ~= 'g' then
    if full then return 'failed', full end
    promised = ballot
    if letter == 'c' then accepted, expires, text = ballot, lasts > 0 and now + lasts or 0, proposed end
    local value = format('%.0f %.0f %.0f ', promised, accepted, expires) .. text
    if expires == 0 then
      call('SET', key, value)
    else
      call('SET', key, value, 'PX', format('%.0f', math.max(expires - now, PROMISE_TIME)))
    end
  end
  if paused then
    return 'paused', paused_until - now -- it may have forgotten a promise
  end
  return agreed and 'done' or 'gone', { math.max(promised, counter), accepted, expires > 0 and math.max(expires - now, 1) or 0, text }
end
