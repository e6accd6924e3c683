#include "../../check.h"

int may_write(int, int), hash_name(int), get_double_quota(int);

int default_owner = 1000;

int may_read(int user, int owner) { return 100; }
int hash_path(int value) { return -1; }
int get_quota(int user) { return 5000; }

int main(void) {
    CHECK(may_write(1000, 7), 0);
    CHECK(may_write(1000, -1), 1);
    CHECK(hash_name(2), 1064);
    CHECK(get_double_quota(3), 10000);
    return failures;
}
