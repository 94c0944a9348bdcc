#include "sandbox/home/trust.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "certs/ca_entry.h"
#include "common/json.h"
#include "common/session_directory.h"
#include "sandbox/files/tree.h"
#include "sandbox/home/settings_file.h"
#include "sandbox/plan/expose.h"

#define NSS_DIRECTORY ".pki/nssdb"
#define CA_FILE "postern-ca.crt"
#define FIREFOX_POLICIES "policies.json"
#define CA_SIZE_MAX (8 * KIB)

/* Files that the session's bundle, or its store for Java, takes the place of. */
static const char *const bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch, Alpine, NixOS */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora, RHEL */
    "/etc/pki/ca-trust/extracted/openssl/ca-bundle.trust.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem", /* openSUSE */
    "/etc/ssl/cert.pem",
};
static const char *const java_stores[] = {
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/java/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
};

/* Directories that get the CA's certificate. */
static const char *const directories_to_extend[] = {
    "/etc/ssl/certs",
    "/etc/ssl/certs/java",
    "/etc/pki/tls/certs",
    /* p11-kit reads these, for GnuTLS and NSS on Fedora, Arch and openSUSE. */
    "/etc/pki/ca-trust/source/anchors",
    "/etc/ca-certificates/trust-source/anchors",
    "/etc/pki/trust/anchors",
    /* Firefox has a store in each profile, and adds to it what its policies name. */
    "/etc/firefox/policies",
    "/usr/lib/firefox/distribution",
    "/usr/lib/firefox-esr/distribution",
    "/usr/lib64/firefox/distribution",
    "/opt/firefox/distribution",
};

/* The real path, for mem_free, if the sandbox shows it and no agent can have changed it. */
static char *find_system_file(const struct plan *plan, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    return real && plan_shows(plan, real) && !expose_is_agents(plan, real) ? TAKE(real) : NULL;
}

/* A read-only directory takes no new file, so an empty one covers it, and is filled later. */
static void cover_directory(struct plan *plan, const char *real)
{
    AUTO_DIR DIR *entries = opendir(real);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        AUTO_FREE char *path = entry->d_type == DT_DIR ? path_join(real, entry->d_name) : NULL;
        if (path && entry->d_name[0] != '.' && plan_shows(plan, path))
            plan_mount(plan, MOUNT_READ, path, path);
    }
    plan_mount(plan, MOUNT_SCRATCH, real, NULL);
}

static void replace_file(struct plan *plan, const struct strlist *directories, const char *path,
                         const char *name)
{
    struct error ignored;
    /* P7: an agent's link must not choose what is covered. */
    if (access(path, F_OK) < 0 || !expose_check_links(plan, path, &ignored))
        return;
    AUTO_FREE char *real = find_system_file(plan, path);
    AUTO_FREE char *source = path_join(plan_mount_over(plan, PLAN_SESSION_DIRECTORY)->source, name);
    AUTO_FREE char *link = path_join(PLAN_SESSION_DIRECTORY, name);
    AUTO_FREE char *covered = real ? NULL : realpath(path, NULL);
    AUTO_FREE char *parent = covered ? path_parent(covered) : NULL;

    if (real)
        plan_mount_late(plan, MOUNT_READ, real, source);
    /* A link in a directory of ours does the same, and saves the process for late mounts. */
    else if (parent && strlist_has(directories, parent) &&
             plan_mount_over(plan, covered)->kind == MOUNT_SCRATCH)
        plan_mount(plan, MOUNT_LINK, covered, link);
}

/* A JDK or a conda environment has a store of its own. */
static void replace_in_toolchain(struct plan *plan, const struct strlist *directories,
                                 const char *top)
{
    AUTO_FREE char *java = path_join(top, "lib/security/cacerts");
    AUTO_FREE char *conda = path_join(top, "ssl/cacert.pem");
    if (top[0] == '/') {
        replace_file(plan, directories, java, DIRECTORY_JAVA_STORE);
        replace_file(plan, directories, conda, DIRECTORY_BUNDLE);
    }
}

void trust_plan(struct plan *plan, struct strlist *directories)
{
    AUTO_FREE char *nss = path_join(plan->home, NSS_DIRECTORY);

    /* openSUSE's /etc/ssl leads here. */
    expose_offer(plan, "/var/lib/ca-certificates");
    for (size_t i = 0; i < COUNT_OF(directories_to_extend); i++) {
        AUTO_FREE char *real = find_system_file(plan, directories_to_extend[i]);
        if (real && strlist_add_once(directories, span_of(real)))
            cover_directory(plan, real);
    }
    for (size_t i = 0; i < COUNT_OF(bundles); i++)
        replace_file(plan, directories, bundles[i], DIRECTORY_BUNDLE);
    for (size_t i = 0; i < COUNT_OF(java_stores); i++)
        replace_file(plan, directories, java_stores[i], DIRECTORY_JAVA_STORE);
    replace_in_toolchain(plan, directories, getenv("JAVA_HOME") ?: "");
    for (struct span rest = span_of(path_for_programs()); rest.len;) {
        AUTO_FREE char *top =
            mem_format("%.*s/..", SPAN_ARGS(span_head(rest, span_find(rest, ':'))));
        span_take_until(&rest, ':');
        replace_in_toolchain(plan, directories, top);
    }
    /* Each run has its own CA, so this store is private even in a home that lasts. */
    if (!plan_shows(plan, nss) && strcmp(plan_mount_over(plan, nss)->path, plan->home) == 0)
        plan_mount(plan, MOUNT_SCRATCH, nss, NULL);
}

/* Copies the links and the files that anyone may read, but nothing that has a mount of its own. */
static bool copy_entries(const struct plan *plan, const char *real, int to)
{
    AUTO_DIR DIR *entries = opendir(real);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        const char *name = entry->d_name;
        AUTO_FREE char *path = path_join(real, name);
        AUTO_BUF struct buf target = {0};
        struct stat status;
        if (strcmp(plan_mount_over(plan, path)->path, real) != 0)
            continue;
        if (tree_read_link(dirfd(entries), name, &target))
            REQUIRE(symlinkat(buf_text(&target), to, name) == 0);
        else if (fstatat(dirfd(entries), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                 S_ISREG(status.st_mode) && (status.st_mode & S_IROTH))
            REQUIRE(tree_copy_file(dirfd(entries), name, to, name));
    }
    return true;
}

static bool add_firefox_policy(const char *directory, const char *real, struct error *err)
{
    AUTO_FREE char *path = path_join(directory, FIREFOX_POLICIES);
    AUTO_FREE char *ca = path_join(real, CA_FILE);
    json_auto_t *policy = json_pack("{s{s{s[s]}}}", "policies", "Certificates", "Install", ca);
    AUTO_CONTENTS struct contents ours = {.exists = true};
    AUTO_CONTENTS struct contents merged = {0};

    json_add_line(&ours.bytes, policy);
    merged.exists = tree_read_small(path, &merged.bytes);
    return settings_file_merge(path, &(struct contents){0}, &ours, &merged) == MERGE_FAILED ||
           home_write(directory, FIREFOX_POLICIES, buf_span(&merged.bytes), err);
}

static bool fill_directory(const struct plan *plan, const char *real, int root,
                           const struct ca_entry *ca, struct error *err)
{
    AUTO_FD int fd = tree_open(root, real + 1, O_PATH | O_DIRECTORY);
    AUTO_FREE char *directory = mem_format("/proc/self/fd/%d", fd);

    if (fd < 0 || !copy_entries(plan, real, fd))
        return FAIL_ERRNO(err, "cannot copy %s into the sandbox", real);
    if (strcmp(basename(real), "java") == 0)
        return true;
    TRY(home_write(directory, CA_FILE, buf_span(&ca->pem), err));
    if (strstr(real, "firefox"))
        return add_firefox_policy(directory, real, err);
    if (strcmp(basename(real), "anchors") == 0)
        return true;
    /* OpenSSL counts up from 0 among the certificates whose subjects have one hash. */
    for (unsigned number = 0;; number++) {
        AUTO_FREE char *name = mem_format("%08lx.%u", ca->subject_hash, number);
        if (symlinkat(CA_FILE, fd, name) == 0)
            return true;
        if (errno != EEXIST)
            return FAIL_ERRNO(err, "cannot add the gateway's CA to %s in the sandbox", real);
    }
}

static bool fill_nss(const struct plan *plan, int root, const struct ca_entry *ca,
                     struct error *err)
{
    AUTO_FREE char *path = path_join(plan->home, NSS_DIRECTORY);
    AUTO_BUF struct buf store = {0};
    const struct mount *mount = plan_mount_over(plan, path);

    if (mount->kind != MOUNT_SCRATCH || strcmp(mount->path, path) != 0)
        return true;
    AUTO_FD int fd = tree_open(root, path + 1, O_PATH | O_DIRECTORY);
    AUTO_FREE char *directory = mem_format("/proc/self/fd/%d", fd);
    return ca_entry_add_nss_store(ca, &store, err) &&
           (!buf_len(&store) || home_write(directory, "cert9.db", buf_span(&store), err));
}

bool trust_fill(const struct plan *plan, const struct strlist *directories, int root,
                struct error *err)
{
    const char *path = PLAN_SESSION_DIRECTORY "/" DIRECTORY_BUNDLE;
    AUTO_FD int bundle = tree_open(root, path + 1, O_RDONLY);
    AUTO(ca_entry_free) struct ca_entry ca = {0};
    char start[CA_SIZE_MAX];
    ssize_t size = bundle < 0 ? -1 : read(bundle, start, sizeof start);

    if (size < 0)
        return FAIL_ERRNO(err, "cannot read the session's " DIRECTORY_BUNDLE);
    TRY(ca_entry_read(&ca, span_make(start, (size_t)size), err));
    for (size_t i = 0; i < directories->count; i++)
        TRY(fill_directory(plan, directories->items[i], root, &ca, err));
    return fill_nss(plan, root, &ca, err);
}
