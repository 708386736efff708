oo::class create Ledger {
    variable totals
    constructor {} { set totals [dict create] }
    method add {city price} { dict update totals $city sum { lappend sum $price } }
    method means {} {
        dict map {city prices} $totals { expr {[tcl::mathop::+ {*}$prices] / [llength $prices]} }
    }
}

proc count {arrayName words} {
    upvar 1 $arrayName seen
    foreach word $words { incr seen([string tolower [string trimright $word .!]]) }
}

set ledger [Ledger new]
set file [open [lindex $argv 0]]
while {[gets $file line] >= 0} {
    lassign [split $line ,] id name city price note
    $ledger add $city $price
    count seen [split $note]
    if {[regexp {^([A-Z]\w+) (\w+s)$} $name -> first second]} {
        puts [format "%6d %-20s %s" $id $second [regsub -all {[aeiou]+} $first _]]
    } elseif {$id % 7 == 0 && [catch {expr {$city + 1}} message]} {
        puts [string map {a A e E} [subst {$id: [string range $message 0 20]}]]
    }
}
puts [lsort -stride 2 -index 1 -integer [array get seen]]
puts [lsort -dictionary [dict keys [$ledger means]]]
