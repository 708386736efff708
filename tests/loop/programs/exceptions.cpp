// Exceptions, RTTI, templates and guarded statics, thrown across old and new frames.
#include "harness.h"

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace shapes {

struct Shape {
    virtual ~Shape() = default;
    virtual int area(int scale) const = 0;
};

struct Square : Shape {
    int area(int scale) const override {
        return scale * scale;
    }
};

struct Broken : Shape {
    int area(int scale) const override {
        if (scale % 200 == 1)
            throw std::range_error("scale " + std::to_string(scale));
        return scale;
    }
};

int destroyed;

struct Guard {
    ~Guard() {
        destroyed++;
    }
};

__attribute__((noinline)) int measure(const Shape &shape, int scale) {
    static const std::map<int, int> offsets = { { 0, 5 }, { 1, 7 }, { 2, 9 } };
    Guard guard;

    return shape.area(scale) + offsets.at(scale % 3) +
           (dynamic_cast<const Square *>(&shape) != nullptr);
}

__attribute__((noinline)) uint64_t measure_all() {
    std::vector<std::unique_ptr<Shape>> all;
    uint64_t hash = 0;

    destroyed = 0;
    all.push_back(std::make_unique<Square>());
    all.push_back(std::make_unique<Broken>());
    for (int scale = 0; scale < 2000; scale++) {
        try {
            hash = mix(hash, measure(*all[scale % 2], scale));
        } catch (const std::range_error &error) {
            hash = mix(hash, std::string(error.what()).size());
        }
        try { // Thrown by a member of which the binary has only a copy for inlining.
            std::string text = "some text";
            hash = mix(hash, text.erase(scale == 100 ? 100 : scale % 4, scale == 100).size());
        } catch (const std::out_of_range &) {
            hash = mix(hash, 3);
        }
    }
    return mix(hash, destroyed);
}

} // namespace shapes

int main() {
    return repeat_until_told(shapes::measure_all);
}
