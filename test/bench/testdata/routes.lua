-- Has wrk go round the "host prefix" lines of a file, asking each for one reply.
local requests, turn = {}, 0

function init(args)
  for line in io.lines(args[1]) do
    local host, prefix = line:match("(%S+) (%S+)")
    local headers = { Host = host, Accept = "*/*", ["User-Agent"] = "wrk" }
    requests[#requests + 1] = wrk.format("GET", prefix .. "/" .. args[2], headers)
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end
