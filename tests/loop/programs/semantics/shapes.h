// Classes, templates and inline functions of which several files have a copy.
#pragma once

#include "probe.h"

#include <stdexcept>
#include <string>

struct Shape {
    virtual ~Shape() = default;
    virtual int area() const = 0;
};

struct Square : Shape {
    int area() const override {
        return 4;
    }
};

struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

APART inline int next_ticket() {
    static int ticket = static_cast<int>(std::string("guarded").size());

    PROBE();
    return ticket++;
}

template <typename Number> APART Number accumulate(Number more) {
    static Number total;

    PROBE();
    return total += more;
}

inline thread_local std::string journal = "begun";

uint64_t uses_shared_copies();
int (*ticket_function())();
Shape *make_square();
void throws_from_new_code(int code);
