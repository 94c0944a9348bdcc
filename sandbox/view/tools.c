#include "sandbox/view/tools.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/files/tree.h"
#include "sandbox/plan/expose.h"
#include "sandbox/view/system.h"

#define LINKS_MAX 256
#define FIRST_LINE_MAX 256

/* Where version managers keep what their shims and links lead to. */
static const struct {
    const char *variable;  /* names the directory, if it is set */
    const char *directory; /* else it is this one, under the home directory */
} managers[] = {
    {"NVM_DIR", ".nvm"},
    {"PYENV_ROOT", ".pyenv"},
    {"RBENV_ROOT", ".rbenv"},
    {"RUSTUP_HOME", ".rustup"},
    {"JAVA_HOME", ".sdkman/candidates"},
    {"GOROOT", "sdk"},
    {NULL, ".asdf"},
    {NULL, ".tool-versions"},
    {NULL, ".volta/tools"},
    {NULL, ".bun/install/global"},
    {NULL, ".local/pipx/venvs"},
    {NULL, ".local/share/pipx/venvs"},
    {NULL, ".local/share/uv/python"},
    {NULL, ".local/share/uv/tools"},
    {NULL, ".local/share/mise/installs"},
    {NULL, ".local/share/fnm/node-versions"},
    {NULL, ".local/share/claude/versions"},
};

/* What the programs in PREFIX/bin need of PREFIX. Not etc/, which may hold a registry's token. */
static const struct {
    const char *name;
    const char *only_beside; /* the mark of the one kind of prefix where it is harmless */
} beside_bin[] = {
    {"lib"},   {"lib64"},      {"libexec"},         {"include"},
    {"share"}, {"pyvenv.cfg"}, {"conf", "release"}, {"ssl", "conda-meta"},
};

static void offer_in(struct plan *plan, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    expose_offer(plan, path);
}

static void offer_bin(struct plan *plan, const char *directory)
{
    struct error ignored;
    expose_offer(plan, directory);
    AUTO_FREE char *real = expose_resolve(plan, directory, &ignored);
    if (!real || !plan_shows(plan, real) || strcmp(basename(real), "bin") != 0)
        return;
    AUTO_FREE char *prefix = path_parent(real);
    if (plan_shows(plan, prefix) || path_is_within(plan->home, prefix))
        return;
    /* ~/.local/share is where applications keep their data, keyrings among it. */
    if (strcmp(basename(prefix), ".local") == 0) {
        offer_in(plan, prefix, "lib");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(beside_bin); i++) {
        const char *needed = beside_bin[i].only_beside;
        AUTO_FREE char *mark = path_join(prefix, needed ? needed : ".");
        if (access(mark, F_OK) == 0)
            offer_in(plan, prefix, beside_bin[i].name);
    }
}

/* Shows a program, with the package or the prefix that it is part of. */
static void offer_program(struct plan *plan, const char *path)
{
    struct error ignored;
    AUTO_FREE char *real = expose_resolve(plan, path, &ignored);
    if (!real || plan_shows(plan, real))
        return;
    AUTO_FREE char *directory = path_parent(real);
    char *packages = strstr(directory, "/node_modules/");
    if (packages) {
        packages[strlen("/node_modules")] = '\0';
        expose_offer(plan, directory);
    } else if (strcmp(basename(directory), "bin") == 0) {
        offer_bin(plan, directory);
    }
    expose_offer(plan, real);
}

static void offer_interpreter(struct plan *plan, const char *script)
{
    char line[FIRST_LINE_MAX] = "";
    AUTO_FREE char *real = realpath(script, NULL);
    /* What an agent can write must not decide what it sees. */
    if (!real || !plan_shows(plan, real) || expose_is_agents(plan, real))
        return;
    AUTO_FD int fd = open(real, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || read(fd, line, sizeof line - 1) < 0 || strncmp(line, "#!/", 3) != 0)
        return;
    line[strcspn(line, " \t\n")] = '\0';
    AUTO_FREE char *directory = path_parent(line + 2);
    offer_bin(plan, directory);
    offer_program(plan, line + 2);
}

static bool offer_command(struct plan *plan, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    struct stat status;
    REQUIRE(stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0);
    offer_program(plan, path);
    offer_interpreter(plan, path);
    return true;
}

/* Installers put links in directories such as ~/.local/bin. The system's own lead to what is shown.
 */
static void offer_links(struct plan *plan, const char *directory)
{
    AUTO_FREE char *real = realpath(directory, NULL);
    const struct mount *mount = real ? plan_mount_over(plan, real) : NULL;
    if (!mount || mount->kind != MOUNT_READ || system_has_root(mount->path))
        return;
    AUTO_DIR DIR *entries = opendir(real);
    size_t links = 0;
    for (const struct dirent *entry; entries && links < LINKS_MAX && (entry = readdir(entries));) {
        if (entry->d_type == DT_LNK)
            links += offer_command(plan, real, entry->d_name);
    }
}

/* `npm config set --global` writes inside the toolchain itself. */
static void hide_npm_settings(struct plan *plan, const char *bin)
{
    AUTO_BUF struct buf pattern = {0};
    glob_t found = {0};

    for (const char *c = bin; *c; c++)
        buf_printf(&pattern, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
    buf_add_text(&pattern, "/../../*/etc/npmrc");
    if (strstr(bin, "node") && glob(buf_text(&pattern), 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++)
            expose_blank(plan, found.gl_pathv[i]);
    }
    globfree(&found);
}

char *tools_add(struct plan *plan, const char *command)
{
    AUTO_BUF struct buf inside = {0};
    bool is_found = !command || strchr(command, '/');

    for (size_t i = 0; i < COUNT_OF(managers); i++) {
        const char *named = managers[i].variable ? getenv(managers[i].variable) : NULL;
        offer_in(plan, plan->home, named && named[0] == '/' ? named : managers[i].directory);
    }
    buf_add_text(&inside, PLAN_PROGRAM_DIRECTORY);
    for (struct span rest = span_of(path_for_programs()); rest.len;) {
        AUTO_FREE char *directory = span_dup(span_take_until(&rest, ':'));
        buf_printf(&inside, ":%s", directory);
        if (directory[0] != '/')
            continue;
        offer_bin(plan, directory);
        offer_links(plan, directory);
        hide_npm_settings(plan, directory);
        is_found = is_found || offer_command(plan, directory, command);
    }
    if (command && strchr(command, '/'))
        offer_command(plan, plan->directory, command);
    return mem_strdup(buf_text(&inside));
}
