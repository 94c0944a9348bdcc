#include "broker/secrets/types/grant.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/file.h"
#include "common/state.h"

#define ACCESS_MARK "postern-access-1 "
#define LOCKS_DIRECTORY "grants"
#define RECORD_MARK "postern-grant-1"

/* The contents of the lock's file. */
struct rotation_record {
    char mark[sizeof RECORD_MARK];
    struct digest id, spent, next;
};

/* Blanks and line ends around a stored token are no part of it. */
static struct span reveal_trimmed(const struct secret *token)
{
    return span_trim(span_strip_end(secret_reveal(token), ascii_is_control));
}

static char *name_by_digest(const char *prefix, struct span text)
{
    struct digest digest = digest_of(text);
    AUTO_FREE char *hex = digest_to_hex(&digest);
    return mem_format("%s%.24s", prefix, hex);
}

char *grant_entry_for(const struct secret *configured)
{
    return name_by_digest("oauth2.rotated.", reveal_trimmed(configured));
}

static char *lock_path(const char *state, const char *entry)
{
    AUTO_FREE char *name = name_by_digest(LOCKS_DIRECTORY "/lock.", span_of(entry));
    return state_path(state, name);
}

static bool open_lock(const char *state, const char *entry, int *fd, struct error *err)
{
    AUTO_FREE char *directory = state_path(state, LOCKS_DIRECTORY);
    AUTO_FREE char *path = lock_path(state, entry);
    TRY(file_make_directory(directory, STATE_DIRECTORY_MODE, err));
    *fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    return *fd >= 0 || FAIL_ERRNO(err, "cannot open %s", path);
}

bool grant_try_lock(const char *state, const char *entry, int *fd, bool *is_held, struct error *err)
{
    TRY(*fd >= 0 || open_lock(state, entry, fd, err));
    *is_held = flock(*fd, LOCK_EX | LOCK_NB) == 0;
    return *is_held || errno == EWOULDBLOCK || FAIL_ERRNO(err, "cannot lock the grant %s", entry);
}

struct digest grant_id(const char *state, const char *entry, const struct secret *token)
{
    AUTO_FREE char *path = lock_path(state, entry);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct digest own = digest_of(reveal_trimmed(token));
    struct rotation_record record;

    bool is_recorded = fd >= 0 && read(fd, &record, sizeof record) == sizeof record &&
                       memcmp(record.mark, RECORD_MARK, sizeof record.mark) == 0 &&
                       (memcmp(&own, &record.spent, sizeof own) == 0 ||
                        memcmp(&own, &record.next, sizeof own) == 0);
    return is_recorded ? record.id : own;
}

bool grant_record_rotation(int lock, const struct digest *id, const struct secret *spent,
                           const struct secret *next, struct error *err)
{
    struct rotation_record record = {RECORD_MARK, *id, digest_of(reveal_trimmed(spent)),
                                     digest_of(reveal_trimmed(next))};
    return pwrite(lock, &record, sizeof record, 0) == sizeof record ||
           FAIL_ERRNO(err, "cannot write the grant's lock");
}

struct secret *grant_format_access(const struct secret *token, int64_t expires_at)
{
    AUTO_BUF struct buf entry = {0};
    buf_printf(&entry, ACCESS_MARK "%" PRId64 " ", expires_at);
    buf_add(&entry, reveal_trimmed(token));
    return secret_new_unlocked(buf_span(&entry));
}

struct secret *grant_parse(const struct secret *entry, int64_t *expires_at)
{
    struct span text = reveal_trimmed(entry), rest = text;
    uint64_t number;
    bool is_access = span_take_prefix(&rest, SPAN(ACCESS_MARK)) &&
                     span_to_number(span_take_until(&rest, ' '), INT64_MAX, &number);

    *expires_at = is_access ? (int64_t)number : -1;
    return text.len ? secret_new_unlocked(is_access ? rest : text) : NULL;
}
