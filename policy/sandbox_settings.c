#include "policy/sandbox_settings.h"

const char *const workspace_names[WORKSPACE_COUNT] = {
    [WORKSPACE_WRITE] = "write",
    [WORKSPACE_READ] = "read",
    [WORKSPACE_NONE] = "none",
    [WORKSPACE_COPY] = "copy",
};

void sandbox_settings_free(struct sandbox_settings *settings)
{
    struct strlist *lists[] = {&settings->read, &settings->write,       &settings->protect,
                               &settings->hide, &settings->show,        &settings->env,
                               &settings->keep, &settings->service_keep};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        strlist_free(lists[i]);
    for (size_t i = 0; i < settings->import_count; i++) {
        strlist_free(&settings->imports[i].paths);
        strlist_free(&settings->imports[i].only);
        strlist_free(&settings->imports[i].warn);
        mem_free(settings->imports[i].variable);
    }
    mem_free(settings->imports);
}
