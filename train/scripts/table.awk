function divisor(a, b) { return b ? divisor(b, a % b) : a }
BEGIN { FS = ","; OFS = "\t" }
{
    total[$3] += $4
    words = split($5, note, " ")
    for (i = 1; i <= words; i++)
        score += length(note[i]) > 6 ? sqrt($4 * i) : divisor($1, i + 90)
    $2 = sprintf("%s/%.1f", toupper($2), $4 * 1.2)
    if ($4 > 30 || $1 % 3 == 0)
        print
    if (NR % 5 == 0)
        delete total[$3]
}
END { for (city in total) print city, total[city] / score }
