// Unwinding: destructors in order, catching by base class, rethrowing, and a throw through a virtual call.
#include "check.h"

static long trail;

struct Mark {
    int digit;
    ~Mark() { trail = trail * 10 + digit; }
};

struct Error {
    int code;
};
struct Overflow : Error {
    explicit Overflow(int value) : Error{value} {}
};

struct Step {
    virtual int apply(int value) const = 0;
};

struct Double : Step {
    int apply(int value) const override {
        Mark mark{1};
        if (value > 20) throw Overflow(value);
        return 2 * value;
    }
};

static int repeat(const Step &step, int value, int times) {
    Mark mark{2};
    try {
        for (int i = 0; i < times; i++) value = step.apply(value);
    } catch (Error &error) {
        error.code += value;
        throw;
    }
    return value;
}

int main() {
    int result = 0;
    for (int times = 2; times < 6; times += 3) {
        try {
            Mark mark{3};
            result += repeat(Double(), 7 * one, times);
            throw result;
        } catch (const Error &error) {
            result += 100 * error.code;
        } catch (int thrown) {
            result = thrown + 1;
        }
    }
    CHECK(result, 5629);
    CHECK(trail, 112311123);
    return failures;
}
