// C++ that recompiled code must get right.
#include "shapes.h"

#include <functional>
#include <memory>
#include <typeinfo>

static volatile int one = 1;
static int destroyed, attempts;
static thread_local std::string own_journal = "own";

struct Guard {
    ~Guard() {
        destroyed++;
    }
};

ORIGINAL static void throws_from_original_code() {
    Guard guard;
    throw 7;
}

ORIGINAL uint64_t catches_in_original_code(void (*thrower)(int)) {
    try {
        thrower(one);
    } catch (const std::exception &error) {
        return std::string(error.what()).size();
    }
    return 0;
}

APART void rethrows(int code) {
    Guard guard;

    PROBE();
    try {
        throws_from_new_code(code);
    } catch (const Refusal &) {
        destroyed += 10;
        throw;
    }
}

APART uint64_t exceptions() {
    uint64_t hash = catches_in_original_code(rethrows);

    PROBE();
    try {
        Guard guard;
        throws_from_original_code();
    } catch (long) {
        hash = 0;
    } catch (int code) {
        hash = mix(hash, code);
    }
    try {
        hash = std::string("short").substr(one * 100).size();
    } catch (const std::out_of_range &) {
        hash = mix(hash, 3);
    }
    return mix(hash, destroyed);
}

APART uint64_t type_information() {
    std::unique_ptr<Shape> shape(make_square());
    const Shape &object = *shape;
    auto member = &Shape::area;

    PROBE();
    return (dynamic_cast<const Square *>(&object) != nullptr) +
           2 * (typeid(object) == typeid(Square)) + 4 * (object.*member)();
}

APART uint64_t thread_local_objects() {
    static thread_local std::string inner = "a";

    PROBE();
    return (inner += "b").size() + 100 * (own_journal += "c").size();
}

APART static int fails_at_first() {
    if (attempts++ == 0)
        throw Refusal("not yet");
    return attempts;
}

APART int guarded_static() {
    PROBE();
    static const int value = fails_at_first();
    return value;
}

APART uint64_t shared_copies() {
    std::function<uint64_t()> elsewhere = uses_shared_copies;
    uint64_t hash = elsewhere();

    PROBE();
    hash = mix(hash, next_ticket());
    hash = mix(hash, accumulate(2L));
    return mix(hash, journal.size()) + (ticket_function() == next_ticket);
}

int main() { // NOLINT(bugprone-exception-escape)
    for (int round = 0; round < 3; round++) {
        REPORT(exceptions());
        REPORT(type_information());
        REPORT(shared_copies());
        REPORT(thread_local_objects());
        try {
            REPORT(guarded_static());
        } catch (const Refusal &) {
            report("refused", round);
        }
    }
}
