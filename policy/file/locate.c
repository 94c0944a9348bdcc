#include "policy/file/locate.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define USER_POLICY "~/.config/postern/postern.yaml"
#define SYSTEM_POLICY "/etc/postern/postern.yaml"

/* A relative HOME would lead into the working directory, which an agent can write. */
static const char *find_home(void)
{
    const char *home = getenv("HOME");
    if (home && home[0] == '/')
        return home;
    const struct passwd *user = getpwuid(getuid());
    return user && user->pw_dir[0] == '/' ? user->pw_dir : NULL;
}

static char *join(const char *directory, struct span relative)
{
    while (span_take_prefix(&relative, SPAN("./")))
        continue;
    const char *slash = span_ends_with(span_of(directory), SPAN("/")) ? "" : "/";
    return mem_format("%s%s%.*s", directory, slash, SPAN_ARGS(relative));
}

char *locate_path(const char *directory, struct span text, struct error *err)
{
    if (span_starts_with(text, SPAN("/")))
        return span_dup(text);
    if (span_take_prefix(&text, SPAN("~/"))) {
        const char *home = find_home();
        if (!home)
            error_format(err, "the home directory is unknown; set HOME, or write the path in full");
        return home ? join(home, text) : NULL;
    }
    if (directory)
        return join(directory, text);

    AUTO_FREE char *working = getcwd(NULL, 0);
    if (!working)
        error_format_errno(err, "cannot find the working directory");
    return working ? join(working, text) : NULL;
}

static const char *chosen_file(const char *flag)
{
    const char *variable = getenv("POSTERN_CONFIG");
    if (flag)
        return flag;
    return variable && variable[0] ? variable : NULL;
}

char *policy_locate_new(const char *flag, struct error *err)
{
    const char *chosen = chosen_file(flag);
    if (chosen && !chosen[0]) {
        error_format(err, "--config is empty; give it the path of a policy file");
        return NULL;
    }
    return locate_path(NULL, span_of(chosen ? chosen : USER_POLICY), err);
}

bool locate_is_absent(const char *path)
{
    struct stat status;
    return lstat(path, &status) < 0 && (errno == ENOENT || errno == ENOTDIR);
}

bool policy_locate_optional(const char *flag, char **path, struct error *err)
{
    *path = policy_locate_new(flag, err);
    if (chosen_file(flag) || (*path && !locate_is_absent(*path)))
        return *path != NULL;
    mem_free(*path);
    *path = locate_is_absent(SYSTEM_POLICY) ? NULL : mem_strdup(SYSTEM_POLICY);
    return true;
}

char *policy_locate(const char *flag, struct error *err)
{
    char *path;
    if (!policy_locate_optional(flag, &path, err) || path)
        return path;
    AUTO_FREE char *expected = policy_locate_new(flag, err);
    error_format(err,
                 "there is no policy file at %s or " SYSTEM_POLICY "; run `postern init` to write "
                 "one, or name one with --config or POSTERN_CONFIG",
                 expected ?: USER_POLICY);
    return NULL;
}
