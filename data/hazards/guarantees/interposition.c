/* A shared library. The executable, other/interposition.c, replaces one function of each identical pair. */
int access_count, default_owner = 7;

#define DEFINE_ACCESS_CHECK(name)                 \
    int name(int user, int owner) {               \
        access_count++;                           \
        if (owner < 0) owner = default_owner;     \
        return user == 0 || user / 4 == owner / 4; \
    }
DEFINE_ACCESS_CHECK(may_read)
DEFINE_ACCESS_CHECK(may_write)

/* In this pair the executable replaces the second, so the direction of a merge does not matter. */
int hash_name(int value) { return (value * 31 + access_count) % 1009 + default_owner; }
int hash_path(int value) { return (value * 31 + access_count) % 1009 + default_owner; }

/* clang calls this through the procedure linkage table, so the call reaches the executable's definition. */
int get_quota(int user) {
    int quota = 0;
    for (int bit = 0; bit < user; bit++) quota += (access_count >> bit % 8 & 1) * default_owner + user % (bit + 3);
    return quota + may_write(user, quota) + hash_name(quota) * hash_name(user);
}
int get_double_quota(int user) { return 2 * get_quota(user); }
