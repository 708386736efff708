{
    for (i = 1; i <= NF; i++) {
        word = tolower($i)
        gsub(/[^a-z]/, "", word)
        seen[word]++
        if (word ~ /^(re|un|in).*(ed|ing|s)$/)
            pairs[previous, word]++
        previous = word
    }
    if (match($0, /[aeiou][aeiou]+/))
        print NR ": " substr($0, RSTART, RLENGTH + 5)
}
END { for (word in seen) printf "%-20s %6d %d\n", word, seen[word], index(word, "e") }
