#include "sandbox/git/git_objects.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/encode.h"
#include "sandbox/files/file_version.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_run.h"

#define SHA256_DIGITS 64

/* Old histories have these flaws, and none of them can harm a checkout. */
static const char strictness[] =
    "--strict=zeroPaddedFilemode=ignore,badFilemode=ignore,badTimezone=ignore,badDate=ignore,"
    "zeroPaddedDate=ignore,badEmail=ignore,missingEmail=ignore,badName=ignore,"
    "missingSpaceBeforeDate=ignore,missingSpaceBeforeEmail=ignore,missingNameBeforeEmail=ignore";

static bool write_in(const struct repository *repository, const char *name, struct span text,
                     struct error *err)
{
    AUTO_FREE char *path = path_join(repository->git_dir, name);
    AUTO_FREE char *parent = path_parent(path);
    return file_make_directory(parent, 0700, err) && file_replace_unsynced(path, text, 0600, err);
}

static bool make_repository(struct repository *repository, const char *directory, const char *name,
                            struct span config, const char *alternate, struct error *err)
{
    repository->git_dir = path_join(directory, name);
    repository->common_dir = mem_strdup(repository->git_dir);
    AUTO_FREE char *refs = path_join(repository->git_dir, "refs");
    AUTO_FREE char *packs = path_join(repository->git_dir, "objects/pack");
    AUTO_FREE char *alternates = alternate ? mem_format("%s/objects\n", alternate) : NULL;

    return file_make_directory(refs, 0700, err) && file_make_directory(packs, 0700, err) &&
           write_in(repository, "HEAD", SPAN("ref: refs/heads/none\n"), err) &&
           write_in(repository, "config", config, err) &&
           write_in(repository, "objects/info/alternates", span_of(alternates), err);
}

/* Copies only the two settings that decide how objects are read: the hash and partial clone. */
static bool make_config(struct quarantine *quarantine, struct span text, struct buf *out,
                        struct error *err)
{
    AUTO_GIT_CONFIG struct git_config config = {0};

    TRY(git_config_parse(&config, text, err));
    for (size_t i = 0; i < config.count; i++)
        quarantine->is_partial |= span_ends_with(span_of(config.items[i].key), SPAN(".promisor")) ||
                                  strcmp(config.items[i].key, "extensions.partialclone") == 0;
    buf_add_text(out, "[core]\nrepositoryformatversion = 1\nbare = true\ncommitGraph = false\n"
                      "multiPackIndex = false\n[pack]\nuseBitmaps = false\n"
                      "writeReverseIndex = false\nwindowMemory = 256m\n");
    if (git_value_equal(git_config_get(&config, "extensions.objectformat"), "sha256"))
        buf_add_text(out, "[extensions]\nobjectformat = sha256\n");
    if (quarantine->is_partial)
        buf_add_text(out, "[remote \"none\"]\npromisor = true\n");
    return true;
}

static bool is_object_file(const char *directory, struct span name)
{
    if (strcmp(directory, "pack") != 0)
        return span_all(name, hex_is_digit);
    return span_ends_with(name, SPAN(".pack")) || span_ends_with(name, SPAN(".idx")) ||
           span_ends_with(name, SPAN(".promisor"));
}

/* Links only regular files, so that git follows no link and blocks on no FIFO. */
static bool link_objects(const struct quarantine *quarantine, const struct layered *objects,
                         const char *name, struct error *err)
{
    AUTO_LAYERED struct layered directory = layered_descend(objects, name);
    AUTO_FREE char *target = mem_format("%s/objects/%s", quarantine->untrusted.git_dir, name);
    AUTO_STRLIST struct strlist files = {0};

    TRY(layered_list(&directory, true, &files, err) && file_make_directory(target, 0700, err));
    for (size_t i = 0; i < files.count; i++) {
        struct layered_entry file = layered_find(&directory, files.items[i]);
        AUTO_FREE char *path = path_join(target, files.items[i]);
        if (file.type == S_IFREG && is_object_file(name, span_of(files.items[i])) &&
            linkat(file.parent, files.items[i], AT_FDCWD, path, 0) < 0)
            return FAIL_ERRNO(err, "cannot link the object file %s", path);
    }
    return true;
}

static void add_lines(struct buf *out, const char *prefix, const struct strlist *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        buf_printf(out, "%s%s\n", prefix, lines->items[i]);
}

/* Adds a line "ID TYPE" for each id, where TYPE may be "missing". */
static bool ask_types(const struct repository *repository, const struct strlist *ids,
                      struct buf *out, struct error *err)
{
    AUTO_BUF struct buf input = {0};
    add_lines(&input, "", ids);
    struct git_call call = {
        repository, GIT_LIST("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)"),
        .input = buf_span(&input)};
    return !ids->count || git_run(&call, out, err);
}

bool git_objects_present(const struct repository *repository, const struct strlist *ids,
                         struct strlist *present, struct error *err)
{
    AUTO_BUF struct buf types = {0};

    TRY(ask_types(repository, ids, &types, err));
    for (struct span rest = buf_span(&types); rest.len;) {
        struct span type = span_take_until(&rest, '\n');
        struct span id = span_take_until(&type, ' ');
        if (!span_equal(type, SPAN("missing")))
            strlist_take(present, span_dup(id));
    }
    return true;
}

static bool list_known(struct quarantine *quarantine, const struct git_state *host,
                       struct error *err)
{
    AUTO_STRLIST struct strlist tips = {0};
    AUTO_STRLIST struct strlist present = {0};
    const struct git_ref *ref;

    for (struct table_cursor at = {0}; (ref = table_next(&host->refs, &at));) {
        if (git_is_object_id(span_of(ref->value)))
            STRLIST_ADD(&tips, ref->value);
    }
    TRY(git_objects_present(&quarantine->verified, &tips, &present, err));
    add_lines(&quarantine->known, "^", &present);
    return true;
}

/*
 * Merges the `shallow` files, which list the commits whose parents are missing. A line of the copy
 * counts only if the host lacks that commit, so that the agent cannot cut off the user's history. A
 * line of the host is dropped if the copy has fetched that commit's parents.
 */
static bool choose_shallow(struct quarantine *quarantine, struct span host, struct span copy,
                           const struct layered *directory, struct error *err)
{
    AUTO_STRLIST struct strlist added = {0};
    AUTO_STRLIST struct strlist present = {0};

    if (!layered_find(directory, "shallow").is_own)
        copy = host;
    for (struct span rest = host; rest.len;) {
        struct span id = span_take_until(&rest, '\n');
        AUTO_FREE char *parent = mem_format("%.*s^", SPAN_ARGS(id));
        int status = 1;
        struct git_call call = {&quarantine->untrusted, GIT_LIST("cat-file", "-e", parent),
                                .status = &status};
        if (span_search(copy, id) == copy.len && git_is_object_id(id))
            TRY(git_run(&call, NULL, err));
        if (status == 0)
            quarantine->is_deepened = true;
        else
            buf_printf(&quarantine->shallow, "%.*s\n", SPAN_ARGS(id));
    }
    for (struct span rest = copy; rest.len;) {
        struct span id = span_take_until(&rest, '\n');
        if (git_is_object_id(id) && span_search(host, id) == host.len)
            strlist_take(&added, span_dup(id));
    }
    TRY(git_objects_present(&quarantine->verified, &added, &present, err));
    for (size_t i = 0, next = 0; i < added.count; i++) {
        if (next < present.count && strcmp(present.items[next], added.items[i]) == 0)
            next++;
        else
            buf_printf(&quarantine->shallow, "%s\n", added.items[i]);
    }
    struct span shallow = buf_span(&quarantine->shallow);
    return !shallow.len || (write_in(&quarantine->untrusted, "shallow", shallow, err) &&
                            write_in(&quarantine->verified, "shallow", shallow, err));
}

bool quarantine_open(struct quarantine *quarantine, const char *beside, const char *path,
                     const struct layered *directory, const struct git_state *host,
                     const struct git_state *copy, struct error *err)
{
    const char *alternate = git_state_get(host, "HEAD") ? path : NULL;
    AUTO_LAYERED struct layered objects = layered_descend(directory, "objects");
    AUTO_FREE char *scratch = mem_format("%s.XXXXXX", beside);
    AUTO_STRLIST struct strlist names = {0};
    AUTO_BUF struct buf config = {0};

    if (!mkdtemp(scratch))
        return FAIL_ERRNO(err, "cannot make a directory beside %s", beside);
    quarantine->directory = TAKE(scratch);
    TRY(make_config(quarantine, buf_span(&(alternate ? host : copy)->files[GIT_CONFIG]), &config,
                    err));
    TRY(make_repository(&quarantine->untrusted, quarantine->directory, "untrusted",
                        buf_span(&config), alternate, err) &&
        make_repository(&quarantine->verified, quarantine->directory, "verified", buf_span(&config),
                        alternate, err) &&
        layered_list(&objects, true, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        struct span name = span_of(names.items[i]);
        if (span_equal(name, SPAN("pack")) || (name.len == 2 && span_all(name, hex_is_digit)))
            TRY(link_objects(quarantine, &objects, names.items[i], err));
    }
    return list_known(quarantine, host, err) &&
           choose_shallow(quarantine, buf_span(&host->files[GIT_SHALLOW]),
                          buf_span(&copy->files[GIT_SHALLOW]), directory, err);
}

void quarantine_close(struct quarantine *quarantine)
{
    struct error ignored;
    /* If this fails, the directory is removed with the copy. */
    (void)!(quarantine->directory && tree_remove(AT_FDCWD, quarantine->directory, &ignored));
    mem_free(quarantine->directory);
    repository_free(&quarantine->untrusted);
    repository_free(&quarantine->verified);
    buf_free(&quarantine->known);
    buf_free(&quarantine->shallow);
    strlist_free(&quarantine->files);
    *quarantine = (struct quarantine){0};
}

static const char *missing_option(const struct quarantine *quarantine)
{
    return quarantine->is_partial ? "--missing=allow-promisor" : "--missing=error";
}

static bool pack_and_check(struct quarantine *quarantine, struct span revisions, struct error *err)
{
    AUTO_FREE char *path = path_join(quarantine->directory, "incoming.pack");
    AUTO_FD int pack = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    AUTO_BUF struct buf report = {0};
    uint32_t header[3];

    if (pack < 0)
        return FAIL_ERRNO(err, "cannot create %s", path);
    struct git_call packing = {&quarantine->untrusted,
                               GIT_LIST("pack-objects", "--revs", "--local", "--stdout", "--quiet",
                                        "--delta-base-offset", missing_option(quarantine)),
                               .input = revisions, .output_fd = pack,
                               .timeout_seconds = GIT_LONG_SECONDS};
    TRY(git_run(&packing, NULL, err));
    if (pread(pack, header, sizeof header, 0) != sizeof header || lseek(pack, 0, SEEK_SET) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    if (header[2] == 0) /* the number of objects */
        return true;

    /* --strict also needs every object that a tree names, which a partial clone lacks. */
    struct git_call indexing = {&quarantine->verified,
                                GIT_LIST("index-pack", "--stdin",
                                         quarantine->is_partial ? "--fsck-objects" : strictness,
                                         quarantine->is_partial ? "--promisor" : NULL),
                                .input_fd = pack, .timeout_seconds = GIT_LONG_SECONDS};
    TRY(git_run(&indexing, &report, err));
    unlink(path);
    struct span rest = buf_span(&report);
    span_take_until(&rest, '\t');
    struct span id = span_take_until(&rest, '\n');
    if (!git_is_object_id(id))
        return FAIL(err, "git index-pack did not name its pack");
    strlist_take(&quarantine->files, mem_format("pack-%.*s.pack", SPAN_ARGS(id)));
    if (quarantine->is_partial)
        strlist_take(&quarantine->files, mem_format("pack-%.*s.promisor", SPAN_ARGS(id)));
    /* Git finds a pack by its index file, so that file is installed last. */
    strlist_take(&quarantine->files, mem_format("pack-%.*s.idx", SPAN_ARGS(id)));
    return true;
}

/* `type` is NULL for any. */
static bool check_types(const struct quarantine *quarantine, const struct strlist *ids,
                        const char *type, struct error *err)
{
    AUTO_BUF struct buf types = {0};

    TRY(ask_types(&quarantine->verified, ids, &types, err));
    for (struct span rest = buf_span(&types); rest.len;) {
        struct span found = span_take_until(&rest, '\n');
        struct span id = span_take_until(&found, ' ');
        if (span_equal(found, SPAN("missing")))
            return FAIL(err, "the object %.*s is missing or forged", SPAN_ARGS(id));
        if (type && !span_equal(found, span_of(type)))
            return FAIL(err, "the object %.*s is not a %s", SPAN_ARGS(id), type);
    }
    return true;
}

bool quarantine_verify(struct quarantine *quarantine, const struct git_wanted *wanted,
                       struct error *err)
{
    AUTO_BUF struct buf revisions = {0};

    add_lines(&revisions, "", &wanted->commits);
    add_lines(&revisions, "", &wanted->blobs);
    add_lines(&revisions, "", &wanted->others);
    /* After `fetch --deepen`, the host's own refs reach objects that it lacks. */
    for (struct span rest = buf_span(&quarantine->known); quarantine->is_deepened && rest.len;) {
        struct span id = span_skip(span_take_until(&rest, '\n'), strlen("^"));
        buf_printf(&revisions, "%.*s\n", SPAN_ARGS(id));
    }
    if (!buf_len(&revisions))
        return true;
    if (!quarantine->is_deepened)
        buf_add(&revisions, buf_span(&quarantine->known));

    /* index-pack gave a forged object its true id, so this walk finds the claimed id missing. */
    struct git_call walk = {
        &quarantine->verified,
        GIT_LIST("rev-list", "--objects", "--quiet", missing_option(quarantine), "--stdin"),
        .input = buf_span(&revisions), .timeout_seconds = GIT_LONG_SECONDS};
    return pack_and_check(quarantine, buf_span(&revisions), err) &&
           check_types(quarantine, &wanted->commits, "commit", err) &&
           check_types(quarantine, &wanted->blobs, "blob", err) &&
           check_types(quarantine, &wanted->others, NULL, err) && git_run(&walk, NULL, err);
}

bool git_is_ancestor(const struct repository *repository, const char *ancestor, const char *commit)
{
    return git_is_object_id(span_of(ancestor)) && git_is_object_id(span_of(commit)) &&
           GIT_QUERY(repository, NULL, "merge-base", "--is-ancestor", ancestor, commit);
}

bool quarantine_walk(const struct quarantine *quarantine, const struct strlist *commits,
                     const char *const *arguments, struct buf *out, struct error *err)
{
    AUTO_BUF struct buf revisions = {0};
    AUTO_STRLIST struct strlist all = {0};

    add_lines(&revisions, "", commits);
    buf_add(&revisions, buf_span(&quarantine->known));
    strlist_add_all(&all, arguments);
    STRLIST_ADD(&all, "--stdin");
    struct git_call call = {&quarantine->verified, (const char *const *)all.items,
                            .input = buf_span(&revisions)};
    return !commits->count || git_run(&call, out, err);
}

bool git_blob_matches(struct span id, struct span bytes)
{
    AUTO_BUF struct buf object = {0};
    AUTO_BUF struct buf hex = {0};
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;

    buf_printf(&object, "blob %zu%c", bytes.len, 0);
    buf_add(&object, bytes);
    REQUIRE(EVP_Digest(buf_bytes(&object), buf_len(&object), digest, &length,
                       id.len == SHA256_DIGITS ? EVP_sha256() : EVP_sha1(), NULL));
    hex_encode(&hex, span_make(digest, length));
    return span_equal(buf_span(&hex), id);
}

bool git_lfs_object_matches(const char *path)
{
    struct version version = version_at(path);
    AUTO_BUF struct buf hex = {0};
    version_add_digest(&version, path);
    hex_encode(&hex, span_make(version.digest, sizeof version.digest));
    return S_ISREG(version.mode) && version.has_digest &&
           strcmp(buf_text(&hex), basename(path)) == 0;
}

/* Replaces each directory in `paths` by its entries that the copy has. */
static bool expand(const struct layered *copy, struct strlist *paths, struct error *err)
{
    AUTO_STRLIST struct strlist parents = *paths;

    *paths = (struct strlist){0};
    for (size_t i = 0; i < parents.count; i++) {
        AUTO_LAYERED struct layered directory = layered_descend(copy, parents.items[i]);
        AUTO_STRLIST struct strlist names = {0};
        TRY(layered_list(&directory, true, &names, err));
        for (size_t j = 0; j < names.count; j++)
            strlist_take(paths, path_join(parents.items[i], names.items[j]));
    }
    return true;
}

bool quarantine_take_lfs(struct quarantine *quarantine, const struct layered *copy,
                         const struct layered *host, struct strlist *ids, struct error *err)
{
    AUTO_STRLIST struct strlist paths = {0};

    /* An object is at lfs/objects/AB/CD/ABCD... */
    STRLIST_ADD(&paths, "lfs/objects");
    for (int level = 0; level < 3; level++)
        TRY(expand(copy, &paths, err));
    for (size_t i = 0; i < paths.count; i++) {
        const char *id = strrchr(paths.items[i], '/') + 1;
        if (strlen(id) != SHA256_DIGITS || !git_is_object_id(span_of(id)))
            continue;
        AUTO_FREE char *parent = mem_format("lfs/objects/%.2s/%.2s", id, id + 2);
        AUTO_FREE char *link = path_join(quarantine->directory, id);
        AUTO_LAYERED struct layered directory = layered_descend(copy, parent);
        struct layered_entry file = layered_find(&directory, id);
        if (!path_is_within(paths.items[i], parent) || file.type != S_IFREG ||
            layered_find_path(host, paths.items[i]).type)
            continue;
        if (linkat(file.parent, id, AT_FDCWD, link, 0) < 0)
            return FAIL_ERRNO(err, "cannot link the LFS object %s", id);
        STRLIST_ADD(ids, id);
    }
    return true;
}
