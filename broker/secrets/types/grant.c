#include "broker/secrets/types/grant.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/file.h"
#include "common/state.h"

#define ACCESS_MARK "postern-access-1 "
#define LOCKS_DIRECTORY "grants"
#define NOTE_MARK "postern-grant-1"

struct note {
    char mark[sizeof NOTE_MARK];
    struct digest root, spent, next;
};

static char *short_digest(const char *prefix, const char *text)
{
    struct digest digest = digest_of(span_of(text));
    AUTO_FREE char *hex = digest_to_hex(&digest);
    return mem_format("%s%.24s", prefix, hex);
}

char *grant_entry(const struct source *source, const char *configured)
{
    return source->kind == SOURCE_STORE ? mem_strdup(source->where)
                                        : short_digest("oauth2.rotated.", configured);
}

static char *lock_path(const char *state, const char *entry)
{
    AUTO_FREE char *name = short_digest(LOCKS_DIRECTORY "/lock.", entry);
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

struct digest grant_root(const char *state, const char *entry, struct span token)
{
    AUTO_FREE char *path = lock_path(state, entry);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct digest own = digest_of(token);
    struct note note;

    bool is_noted =
        fd >= 0 && read(fd, &note, sizeof note) == sizeof note &&
        memcmp(note.mark, NOTE_MARK, sizeof note.mark) == 0 &&
        (memcmp(&own, &note.spent, sizeof own) == 0 || memcmp(&own, &note.next, sizeof own) == 0);
    return is_noted ? note.root : own;
}

bool grant_note(int lock, const struct digest *root, struct span spent, struct span next,
                struct error *err)
{
    struct note note = {NOTE_MARK, *root, digest_of(spent), digest_of(next)};
    return pwrite(lock, &note, sizeof note, 0) == sizeof note ||
           FAIL_ERRNO(err, "cannot write the grant's lock");
}

void grant_format_access(struct buf *out, const char *token, int64_t expires_at)
{
    buf_printf(out, ACCESS_MARK "%" PRId64 " %s", expires_at, token);
}

bool grant_take_access(struct span *text, int64_t *expires_at)
{
    struct span rest = *text;
    uint64_t number;
    REQUIRE(span_take_prefix(&rest, SPAN(ACCESS_MARK)) &&
            span_to_number(span_take_until(&rest, ' '), INT64_MAX, &number));
    *text = rest;
    *expires_at = (int64_t)number;
    return true;
}
