(group_by(.city) | map({city: .[0].city, mean: (map(.price) | add / length), tags: (map(.tags[]) | unique)})),
(reduce (.[:4000][] | .note | split(" ")[]) as $word ({}; .[$word] += 1) | to_entries | sort_by(-.value)[:50]),
(.[:3000][] | select(.active) | del(.note) | .name |= ascii_upcase | "\(.id): \(tojson)")
