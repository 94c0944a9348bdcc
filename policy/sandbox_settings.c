#include "policy/sandbox_settings.h"

const char *const workspace_names[WORKSPACE_COUNT] = {
    [WORKSPACE_WRITE] = "write",
    [WORKSPACE_READ] = "read",
    [WORKSPACE_NONE] = "none",
    [WORKSPACE_COPY] = "copy",
};

void sandbox_settings_free(struct sandbox_settings *settings)
{
    struct strlist *lists[] = {&settings->read, &settings->write, &settings->protect,
                               &settings->hide, &settings->show,  &settings->env};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        strlist_free(lists[i]);
}
