/* Makes Lua 5.1 hash every byte of a string. Lua includes this file through LUA_USER_H.
 *
 * luaS_newlstr(L, str, l) hashes one byte in every `step` into `h`, so long strings that differ in
 * a few bytes collide, and interning n of them takes quadratic time. The macros below replace the
 * function's three uses of `step`. Strings of up to MAX_BYTEWISE_LENGTH get a step of 1, which is
 * Redis's hash and therefore its table iteration order. Longer strings get a faster hash.
 */
#ifdef lstring_c

#define MAX_BYTEWISE_LENGTH 128

/* Defined in state.rs. */
unsigned int rutile_hash_lua_string(const char *bytes, size_t length);

#define step EXPAND_STEP(__COUNTER__)
#define EXPAND_STEP(occurrence) SELECT_STEP(occurrence)
#define SELECT_STEP(occurrence) STEP_##occurrence

/* The declaration. */
#define STEP_0 unused_step
/* The loop's lower bound. A bound of l + 1 skips the loop. */
#define STEP_1 (l <= MAX_BYTEWISE_LENGTH ? 1 : (h = rutile_hash_lua_string(str, l), l + 1))
/* The loop's decrement. */
#define STEP_2 1

#endif
