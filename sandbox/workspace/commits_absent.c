/* Until commits.c exists, git's files are applied like any others. Delete this file then. */
#include "sandbox/workspace/commits.h"

#if !__has_include("sandbox/workspace/commits.c")
#pragma GCC diagnostic ignored "-Wunused-parameter"
bool commits_record(const struct commits_copy *c, const struct words *g, struct error *e)
{
    return true;
}
struct commits *commits_open(const struct commits_copy *c, const struct commits_options *o)
{
    return mem_alloc(1);
}
void commits_free(struct commits **c)
{
    mem_free(*c);
}
bool commits_add(struct commits *c, const char *p)
{
    return false;
}
bool commits_compare(struct commits *c, struct error *e)
{
    return true;
}
enum commits_treatment commits_treatment(const struct commits *c, const char *p)
{
    return COMMITS_ORDINARY;
}
struct commits_summary commits_summarize(const struct commits *c)
{
    return (struct commits_summary){0};
}
void commits_describe(const struct commits *c, bool b, struct buf *o)
{
}
void commits_describe_conflicts(const struct commits *c, struct buf *o)
{
}
bool commits_prepare(struct commits *c, const char *j, struct error *e)
{
    return true;
}
bool commits_apply(const char *j, struct error *e)
{
    return true;
}
bool commits_check_undo(const char *j, struct error *e)
{
    return true;
}
bool commits_undo(const char *j, struct error *e)
{
    return true;
}
#endif
