#include "audit/signing_key.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/file.h"
#include "common/random.h"
#include "common/secret.h"
#include "common/state.h"

#define FIX "restore it, or move the log, its seals and its keys away to start afresh"

static bool is_absent(const char *path)
{
    return access(path, F_OK) < 0 && errno == ENOENT;
}

static bool save(const char *path, enum chain_half half, const struct chain_key *key,
                 struct error *err)
{
    AUTO_BUF struct buf text = {0};
    chain_format_key(&text, half, key);
    return file_replace(path, buf_span(&text), half == CHAIN_PRIVATE ? 0600 : 0644, err);
}

static bool load_private(const char *path, const char *public_path, struct chain_key *key,
                         struct error *err)
{
    if (!is_absent(path))
        return chain_read_key(path, CHAIN_PRIVATE, key, err);
    /* A new key would make every earlier chain look forged. */
    if (!is_absent(public_path))
        return FAIL(err, "%s is missing, though its public half is there; " FIX, path);
    random_bytes(key->bytes, sizeof key->bytes);
    return save(path, CHAIN_PRIVATE, key, err);
}

static bool ensure_public(const char *path, const struct chain_key *private_key, struct error *err)
{
    struct chain_key wanted = chain_public_key(private_key), found;
    if (is_absent(path))
        return save(path, CHAIN_PUBLIC, &wanted, err);
    TRY(chain_read_key(path, CHAIN_PUBLIC, &found, err));
    return memcmp(&found, &wanted, sizeof found) == 0 ||
           FAIL(err, "%s is not the public half of " CHAIN_PRIVATE_KEY "; " FIX, path);
}

static bool load(const char *state, struct chain_key *key, struct error *err)
{
    AUTO_FREE char *seals = state_path(state, CHAIN_SEALS);
    AUTO_FREE char *private_path = state_path(state, CHAIN_PRIVATE_KEY);
    AUTO_FREE char *public_path = state_path(state, CHAIN_PUBLIC_KEY);

    /*
     * Instances that start together take turns, so that only one makes a key. Once there is one,
     * nobody waits, since retention holds the same lock for seconds.
     */
    TRY(file_make_directory(seals, STATE_DIRECTORY_MODE, err));
    AUTO_FD int lock = open(seals, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || (is_absent(public_path) && TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) < 0))
        return FAIL_ERRNO(err, "cannot lock %s", seals);
    return load_private(private_path, public_path, key, err) &&
           ensure_public(public_path, key, err);
}

struct chain_key *audit_key_load(const char *state, struct error *err)
{
    AUTO_SECURE struct chain_key *key = secure_alloc(sizeof *key, err);
    return key && load(state, key, err) ? TAKE(key) : NULL;
}
