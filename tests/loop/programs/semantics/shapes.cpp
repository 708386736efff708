#include "shapes.h"

uint64_t uses_shared_copies() {
    PROBE();
    journal += " elsewhere";
    return mix(next_ticket(), accumulate(5L));
}

int (*ticket_function())() {
    return next_ticket;
}

Shape *make_square() {
    return new Square;
}

void throws_from_new_code(int code) {
    PROBE();
    throw Refusal("code " + std::to_string(code));
}
