-- Has wrk go round the "host prefix" lines of a file. The arguments are that file, the reply to ask for, and header lines.
local requests, turn = {}, 0

function init(args)
  local headers = table.concat(args, "\r\n", 3)
  for line in io.lines(args[1]) do
    local host, prefix = line:match("(%S+) (%S+)")
    requests[#requests + 1] = ("GET %s/%s HTTP/1.1\r\nHost: %s\r\n%s\r\n\r\n"):format(prefix, args[2], host, headers)
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary)
  local errors = summary.errors
  local failures = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(("%d replies, %d bytes, %d microseconds, %d failures"):format(summary.requests, summary.bytes, summary.duration, failures))
end
