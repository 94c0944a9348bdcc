/* file:PATH, the whole of a file. It is opened by name each time, so links may be swapped. */
#include "common/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "broker/secrets/sources/source.h"

/* How long a file must rest after a change: at least, and at most if a writer keeps it open. */
#define REST_MIN 200
#define REST_MAX (10 * CLOCK_SECOND)

/* The kernel gives a file's owner a read lease only if nobody has it open for writing. */
static bool has_writer(int fd)
{
    /* A writer that comes during the lease raises a signal, and this one is ignored by default. */
    REQUIRE(fcntl(fd, F_SETSIG, SIGURG) == 0);
    if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0)
        return errno == EAGAIN;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}

static bool is_unsettled(int fd)
{
    struct stat status;
    REQUIRE(fstat(fd, &status) == 0);
    int64_t changed = status.st_mtim.tv_sec * CLOCK_SECOND + status.st_mtim.tv_nsec / 1000000;
    int64_t age = clock_wall() - changed;
    return age > -REST_MIN && age < REST_MAX && (age < REST_MIN || has_writer(fd));
}

static bool is_remote(int fd)
{
    /* Not every version of linux/magic.h has the numbers. */
    static const uint32_t types[] = {
        NFS_SUPER_MAGIC, SMB_SUPER_MAGIC,   V9FS_MAGIC, AFS_FS_MAGIC,
        AFS_SUPER_MAGIC, OCFS2_SUPER_MAGIC, 0x65735546, /* FUSE, and virtiofs */
        0xff534d42,                                     /* CIFS */
        0xfe534d42,                                     /* SMB2 */
        0x00c36400,                                     /* Ceph */
        0x0bd00bd0,                                     /* Lustre */
        0x01161970,                                     /* GFS2 */
    };
    struct statfs system;
    if (fstatfs(fd, &system) < 0)
        return true;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if ((uint32_t)system.f_type == types[i])
            return true;
    }
    return false;
}

bool source_read_file(const char *path, size_t limit, struct buf *out, struct errand *errand)
{
    /* Opening a pipe would otherwise stall every request until someone wrote to it. */
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct error *err = &errand->err;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    if (!S_ISREG(status.st_mode))
        return FAIL(err, "%s is not an ordinary file; name a file that holds the secret", path);
    if (!file_read_fd(fd, limit, out, err))
        return FAIL_WITHIN(err, "cannot read %s", path);

    errand->fresh_for = SOURCE_LOCAL_FRESH;
    errand->valid_for = ERRAND_FOREVER;
    errand->grace = SOURCE_LOCAL_GRACE;
    errand->is_unsettled = is_unsettled(fd);
    errand->is_remote = is_remote(fd);
    return true;
}

void source_file(struct sources *sources, const struct source *source, struct errand *errand)
{
    (void)sources;
    bool is_read = source_read_file(source->where, SOURCE_SIZE_MAX, &errand->bytes, errand);
    errand_end(errand, is_read ? ERRAND_OK : ERRAND_FAILED);
}
