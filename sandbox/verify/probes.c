#include "sandbox/verify/probes.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/strlist.h"
#include "sandbox/files/tree.h"

#define TIMEOUT_SECONDS 900

const char *probes_text(const json_t *parameters, const char *key)
{
    return json_string_value(json_object_get(parameters, key)) ?: "";
}

bool probes_are_in_container(const json_t *parameters)
{
    return json_is_true(json_object_get(parameters, "container"));
}

void probes_list_processes(struct strlist *numbers)
{
    AUTO_DIR DIR *proc = opendir("/proc");
    for (const struct dirent *entry; proc && (entry = readdir(proc));) {
        if (ascii_is_digit(entry->d_name[0]))
            STRLIST_ADD(numbers, entry->d_name);
    }
}

int probes_main(const char *text)
{
    json_auto_t *parameters = json_loads(text, 0, NULL);
    json_auto_t *checks = mem_check(json_array());
    if (!parameters)
        return EXIT_FAILURE;

    alarm(TIMEOUT_SECONDS);
    probe_image(parameters, checks);
    probe_secret(parameters, checks);
    probe_network(parameters, checks);
    /* Last, because a call that should be refused may change this process. */
    probe_process(parameters, checks);
    return json_dumpfd(checks, STDERR_FILENO, JSON_COMPACT) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
