#include "sandbox/files/file_version.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/encode.h"
#include "sandbox/files/tree.h"

static uint64_t version_time(struct timespec time)
{
    return (uint64_t)time.tv_sec * VERSION_SECOND + (uint64_t)time.tv_nsec;
}

uint64_t version_now(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return version_time(now);
}

uint64_t version_birth_time(const char *path)
{
    struct statx status = {0};
    statx(AT_FDCWD, path, 0, STATX_BTIME, &status);
    return version_time((struct timespec){status.stx_btime.tv_sec, status.stx_btime.tv_nsec});
}

struct version version_from(const struct stat *status)
{
    return (struct version){
        .mode = status->st_mode,
        .size = (uint64_t)status->st_size,
        .inode = status->st_ino,
        .modified = version_time(status->st_mtim),
        .changed = version_time(status->st_ctim),
    };
}

struct version version_at(const char *path)
{
    AUTO_FD int fd = tree_open(AT_FDCWD, path, O_PATH | O_NOFOLLOW);
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 ? version_from(&status) : (struct version){0};
}

bool version_has_contents(const struct version *version)
{
    return S_ISREG(version->mode) || S_ISLNK(version->mode);
}

void version_add_digest(struct version *version, const char *path)
{
    if (version->has_digest || !version_has_contents(version))
        return;
    bool is_link = S_ISLNK(version->mode);
    AUTO_FD int fd = tree_open(AT_FDCWD, path, is_link ? O_PATH | O_NOFOLLOW : O_RDONLY);
    if (fd < 0)
        return;

    EVP_MD_CTX *context = mem_check(EVP_MD_CTX_new());
    char block[64 * KIB];
    ssize_t count = EVP_DigestInit(context, EVP_sha256());
    while (count > 0) {
        count = is_link ? readlinkat(fd, "", block, sizeof block) : read(fd, block, sizeof block);
        if (count > 0 && !EVP_DigestUpdate(context, block, (size_t)count))
            count = -1;
        else if (count > 0 && is_link)
            count = 0;
    }
    version->has_digest = count == 0 && EVP_DigestFinal(context, version->digest, NULL);
    EVP_MD_CTX_free(context);
}

struct version version_for_record(struct version *version, const char *path)
{
    if (version->size <= VERSION_DIGEST_MAX)
        version_add_digest(version, path);
    return *version;
}

static bool is_alike(const struct version *a, const struct version *b)
{
    return a->mode != VERSION_UNKNOWN && ((a->mode ^ b->mode) & (S_IFMT | ACCESSPERMS)) == 0 &&
           (!version_has_contents(a) || a->size == b->size);
}

bool version_is_same(const struct version *recorded, struct version *present, const char *path)
{
    REQUIRE(is_alike(recorded, present));
    if (!version_has_contents(recorded) ||
        (recorded->inode == present->inode && recorded->changed == present->changed &&
         recorded->modified == present->modified))
        return true;
    REQUIRE(recorded->has_digest);
    version_add_digest(present, path);
    return present->has_digest &&
           memcmp(recorded->digest, present->digest, sizeof present->digest) == 0;
}

bool version_is_unchanged(const struct version *recorded, struct version *present, const char *path)
{
    return version_is_same(recorded, present, path) ||
           (!recorded->has_digest && is_alike(recorded, present) &&
            recorded->modified == present->modified);
}

void version_format(struct buf *out, const struct version *version)
{
    buf_printf(out, "%u %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " ", version->mode,
               version->size, version->inode, version->modified, version->changed);
    hex_encode(out, span_make(version->digest, version->has_digest ? sizeof version->digest : 0));
    buf_add_byte(out, ' ');
}

bool version_parse(struct span *cursor, struct version *version)
{
    uint64_t mode;
    uint64_t *numbers[] = {&mode, &version->size, &version->inode, &version->modified,
                           &version->changed};
    AUTO_BUF struct buf digest = {0};

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        REQUIRE(span_to_number(span_take_until(cursor, ' '), UINT64_MAX, numbers[i]));
    REQUIRE(hex_decode(&digest, span_take_until(cursor, ' ')));
    version->mode = (mode_t)mode;
    version->has_digest = buf_len(&digest) == sizeof version->digest;
    if (version->has_digest)
        memcpy(version->digest, buf_bytes(&digest), sizeof version->digest);
    return true;
}

struct file_id file_id_at(int directory, const char *name)
{
    struct statx file = {0};
    if (statx(directory, name, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &file) < 0)
        return (struct file_id){0};
    return (struct file_id){makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino,
                            (uint64_t)file.stx_btime.tv_sec << 30 | file.stx_btime.tv_nsec};
}

struct file_id file_id_of(const char *path)
{
    return file_id_at(AT_FDCWD, path);
}

bool file_id_equal(struct file_id a, struct file_id b)
{
    return a.inode && a.inode == b.inode && a.device == b.device && a.born == b.born;
}
