#include "sandbox/plan/plan.h"

#include "common/confine.h"
#include "sandbox/files/sorted.h"

#define LANDLOCK_WITH_TRUNCATE 3
#define LANDLOCK_WITH_SCOPES 6
#define LANDLOCK_WITH_RESOLVE_UNIX 9

const char *const control_names[CONTROL_COUNT] = {
    [CONTROL_NETWORK] = "network",
    [CONTROL_PROCESSES] = "processes",
    [CONTROL_FILES] = "files",
    [CONTROL_USERS] = "users",
    [CONTROL_NO_CAPABILITIES] = "no_capabilities",
    [CONTROL_NO_NEW_PRIVS] = "no_new_privs",
    [CONTROL_SECCOMP] = "seccomp",
    [CONTROL_LANDLOCK_FILES] = "landlock_files",
    [CONTROL_LANDLOCK_SOCKETS] = "landlock_sockets",
    [CONTROL_LANDLOCK_SCOPE] = "landlock_scope",
    [CONTROL_TERMINAL] = "terminal",
    [CONTROL_MEMORY] = "memory",
    [CONTROL_PIDS] = "pids",
    [CONTROL_COPY] = "copy",
};

unsigned plan_landlock_controls(void)
{
    int version = landlock_version();
    return (version >= LANDLOCK_WITH_TRUNCATE ? CONTROL_BIT(CONTROL_LANDLOCK_FILES) : 0) |
           (version >= LANDLOCK_WITH_SCOPES ? CONTROL_BIT(CONTROL_LANDLOCK_SCOPE) : 0) |
           (version >= LANDLOCK_WITH_RESOLVE_UNIX ? CONTROL_BIT(CONTROL_LANDLOCK_SOCKETS) : 0);
}

unsigned plan_controls(const struct plan *plan)
{
    const unsigned scope = CONTROL_BIT(CONTROL_LANDLOCK_SCOPE); /* namespaces do its work */
    unsigned controls = plan->has_own_users
                            ? CONTROL_BIT(CONTROL_USERS) | plan_landlock_controls()
                            : CONTROL_BIT(CONTROL_PROCESSES) | CONTROL_BIT(CONTROL_FILES) |
                                  (plan_landlock_controls() & ~scope);
    for (size_t i = 0; i < plan->mount_count; i++)
        controls |= plan->mounts[i].kind == MOUNT_COPY ? CONTROL_BIT(CONTROL_COPY) : 0;
    return controls | CONTROL_BIT(CONTROL_NETWORK) | CONTROL_BIT(CONTROL_NO_CAPABILITIES) |
           CONTROL_BIT(CONTROL_NO_NEW_PRIVS) | CONTROL_BIT(CONTROL_SECCOMP) |
           (plan->has_terminal ? CONTROL_BIT(CONTROL_TERMINAL) : 0) |
           (plan->memory ? CONTROL_BIT(CONTROL_MEMORY) : 0) |
           (plan->pids ? CONTROL_BIT(CONTROL_PIDS) : 0);
}

static int compare_path(const void *path, const void *mount)
{
    return strcmp(path, ((const struct mount *)mount)->path);
}

size_t plan_find_place(const struct plan *plan, const char *path)
{
    return sorted_lower_bound(path, plan->mounts, plan->mount_count, sizeof *plan->mounts,
                              compare_path);
}

static struct mount *find_mount(const struct plan *plan, const char *path)
{
    size_t i = plan_find_place(plan, path);
    return i < plan->mount_count && !strcmp(plan->mounts[i].path, path) ? &plan->mounts[i] : NULL;
}

static void add_mount(struct plan *plan, enum mount_kind kind, const char *path, const char *source,
                      bool is_late)
{
    const struct mount made = {kind, mem_strdup(path), mem_strdup(source ? source : ""), is_late};
    struct mount *place = find_mount(plan, path);
    if (place) {
        mem_free(place->path);
        mem_free(place->source);
    } else {
        size_t i = plan_find_place(plan, path);
        const struct mount *last = APPEND(plan->mounts, plan->mount_count);
        place = &plan->mounts[i];
        memmove(place + 1, place, (size_t)(last - place) * sizeof *place);
    }
    *place = made;
}

void plan_mount(struct plan *plan, enum mount_kind kind, const char *path, const char *source)
{
    add_mount(plan, kind, path, source, false);
}

void plan_mount_late(struct plan *plan, enum mount_kind kind, const char *path, const char *source)
{
    /* The first process is in the working directory by then, and would stay under the mount. */
    add_mount(plan, kind, path, source, !plan->directory || !path_is_within(plan->directory, path));
}

void plan_set_text(struct plan *plan, const char *path, struct span text)
{
    struct mount *mount = find_mount(plan, path);
    if (!mount)
        return;
    mem_free(mount->source);
    mount->source = span_dup(text);
    mount->size = text.len;
}

struct span plan_text(const struct mount *mount)
{
    return mount->size ? span_make(mount->source, mount->size) : span_of(mount->source);
}

void plan_unmount(struct plan *plan, const char *path)
{
    struct mount *mount = find_mount(plan, path);
    if (!mount)
        return;
    mem_free(mount->path);
    mem_free(mount->source);
    plan->mount_count--;
    memmove(mount, mount + 1, (size_t)(plan->mounts + plan->mount_count - mount) * sizeof *mount);
}

const struct mount *plan_mount_over(const struct plan *plan, const char *path)
{
    AUTO_FREE char *place = mem_strdup(path);
    for (;;) {
        const struct mount *mount = find_mount(plan, place);
        char *slash = strrchr(place, '/');
        if (mount || !slash || strcmp(place, "/") == 0)
            return mount;
        slash[slash == place] = '\0';
    }
}

bool plan_is_late(const struct plan *plan, const struct mount *mount)
{
    while (mount && !mount->is_late && strcmp(mount->path, "/") != 0) {
        AUTO_FREE char *parent = path_parent(mount->path);
        mount = plan_mount_over(plan, parent);
    }
    return mount && mount->is_late;
}

static bool mirrors_host(const struct mount *mount, enum mount_kind kind)
{
    return mount && mount->kind == kind && strcmp(mount->path, mount->source) == 0;
}

bool plan_shows(const struct plan *plan, const char *path)
{
    const struct mount *mount = plan_mount_over(plan, path);
    return (mount && mount->kind == MOUNT_COPY) || mirrors_host(mount, MOUNT_READ) ||
           mirrors_host(mount, MOUNT_WRITE);
}

bool plan_shows_in_home(const struct plan *plan, const char *relative)
{
    AUTO_FREE char *path = path_join(plan->home, relative);
    const struct mount *own = find_mount(plan, path);
    bool is_shown = own && own->kind == MOUNT_TEXT;

    /* P8: a hidden or guarded file has a mount of its own, and the user's file is under it. */
    for (; !is_shown && path_is_within(path, plan->home); path_step(&path, SPAN("..")))
        is_shown = plan_shows(plan, path);
    return is_shown;
}

bool plan_lets_write(const struct plan *plan, const char *path)
{
    return mirrors_host(plan_mount_over(plan, path), MOUNT_WRITE);
}

/* From the range for benchmarks (RFC 2544), which names no real host. */
struct address plan_capture_address(size_t number)
{
    number++;
    return (struct address){AF_INET, {198, 18, (uint8_t)(number >> 8), (uint8_t)number}};
}

bool plan_is_capture_address(const struct address *address)
{
    const struct address first = plan_capture_address(0);
    return address->family == first.family && memcmp(address->bytes, first.bytes, 2) == 0;
}

void plan_listen(struct plan *plan, enum listener_kind kind, const struct address *address,
                 uint16_t port, const char *host)
{
    for (size_t i = 0; i < plan->listener_count; i++) {
        const struct plan_listener *old = &plan->listeners[i];
        if (old->port == port && address_equal(&old->address, address) &&
            (old->kind == LISTENER_DNS) == (kind == LISTENER_DNS))
            return;
    }
    *APPEND(plan->listeners, plan->listener_count) =
        (struct plan_listener){kind, *address, port, mem_strdup(host)};
}

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->mount_count; i++) {
        mem_free(plan->mounts[i].path);
        mem_free(plan->mounts[i].source);
    }
    for (size_t i = 0; i < plan->listener_count; i++)
        mem_free(plan->listeners[i].host);
    mem_free(plan->mounts);
    mem_free(plan->listeners);
    mem_free(plan->home);
    mem_free(plan->blank);
    mem_free(plan->kept);
    mem_free(plan->directory);
    strlist_free(&plan->access_checks);
    mountpoints_free(&plan->mountpoints);
    *plan = (struct plan){0};
}

void environment_add(struct strlist *environment, const char *name, const char *value)
{
    AUTO_FREE char *prefix = mem_format("%s=", name);
    for (size_t i = 0; i < environment->count; i++) {
        if (span_starts_with(span_of(environment->items[i]), span_of(prefix)))
            return;
    }
    if (value)
        strlist_take(environment, mem_format("%s%s", prefix, value));
}

void job_free(struct job *job)
{
    strlist_free(&job->command);
    strlist_free(&job->environment);
    strlist_free(&job->files);
}
