#include "broker/secrets/store/default_key.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/random.h"
#include "policy/file/locate.h"

/* Letters and digits, so that it can be copied into a password manager: over 256 bits. */
#define KEY_LENGTH 48

static bool write_key(int fd, struct error *err)
{
    AUTO_FREE char *text = mem_alloc(KEY_LENGTH + 2);
    random_text(text, KEY_LENGTH);
    text[KEY_LENGTH] = '\n';
    return file_write_fd(fd, span_of(text), err) && fsync(fd) == 0;
}

/* The file appears whole or not at all, and never replaces another process's new key. */
static bool create_key(const char *path, struct error *err)
{
    AUTO_FREE char *draft = mem_format("%s.draft-XXXXXX", path);
    AUTO_FD int fd = mkostemp(draft, O_CLOEXEC);
    bool is_ours = fd >= 0 && write_key(fd, err) && link(draft, path) == 0;
    bool is_there = is_ours || errno == EEXIST || FAIL_ERRNO(err, "cannot make the key %s", path);

    if (fd >= 0)
        unlink(draft);
    if (is_ours) {
        log_line("made a key for the store in %s; back it up, since nothing opens without it",
                 path);
        log_line("it protects a copy of the state directory, as in a backup; it does not protect "
                 "against programs that run as you outside a sandbox, or whoever gets both files. "
                 "For more, give `store:` a passphrase, a key or a Vault transit key");
    }
    return is_there;
}

/* The key must be on the disk before anything that it locks is. */
bool default_key_provide(const char *path, struct error *err)
{
    AUTO_FREE char *copy = mem_strdup(path);
    const char *name = dirname(copy);
    if (access(path, F_OK) < 0)
        TRY(file_make_directory(name, 0700, err) && create_key(path, err));

    AUTO_FD int directory = open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (directory >= 0 && fsync(directory) == 0) || FAIL_ERRNO(err, "cannot sync %s", name);
}

bool default_key_locate(struct source *source, struct error *err)
{
    source->kind = SOURCE_FILE;
    source->where = locate_path(NULL, SPAN(STORE_DEFAULT_KEY), err);
    return source->where != NULL;
}
