#include "proxy/listen/registry.h"

#include "common/table.h"

struct roll {
    TAILQ_HEAD(, member) members; /* oldest first */
    size_t count;
};

static struct table rolls; /* by session */
static bool is_draining;

void roll_join(struct member *member, uint64_t session)
{
    struct roll *roll = table_get(&rolls, TABLE_KEY(session));
    if (!roll) {
        roll = NEW(struct roll);
        TAILQ_INIT(&roll->members);
        table_put(&rolls, TABLE_KEY(session), roll);
    }
    member->session = session;
    TAILQ_INSERT_TAIL(&roll->members, member, in_roll);
    roll->count++;
}

void roll_leave(struct member *member)
{
    struct roll *roll = table_get(&rolls, TABLE_KEY(member->session));
    roll_note_streams(member, 0);
    TAILQ_REMOVE(&roll->members, member, in_roll);
    if (--roll->count == 0)
        mem_free(table_remove(&rolls, TABLE_KEY(member->session)));
}

void roll_note_streams(struct member *member, size_t count)
{
    size_t extra = MAX(count, 1) - 1;
    if (extra == member->extra)
        return;
    struct roll *roll = table_get(&rolls, TABLE_KEY(member->session));
    roll->count = roll->count - member->extra + extra;
    member->extra = extra;
}

size_t roll_count(uint64_t session)
{
    const struct roll *roll = table_get(&rolls, TABLE_KEY(session));
    return roll ? roll->count : 0;
}

static size_t dismiss(uint64_t session, size_t most, bool has_ended)
{
    const struct roll *roll = table_get(&rolls, TABLE_KEY(session));
    size_t count = 0;
    for (struct member *member = roll ? TAILQ_FIRST(&roll->members) : NULL; member && count < most;
         member = TAILQ_NEXT(member, in_roll)) {
        count += !member->is_dismissed;
        member->is_dismissed = true;
        member->is_outlived |= has_ended;
        task_wake(member->task);
    }
    return count;
}

void roll_dismiss(uint64_t session)
{
    dismiss(session, SIZE_MAX, true);
}

bool roll_dismiss_oldest(uint64_t session)
{
    return dismiss(session, 1, false) > 0;
}

void roll_dismiss_all(void)
{
    struct table_cursor cursor = {0};
    for (const struct roll *roll; (roll = table_next(&rolls, &cursor));)
        roll_dismiss(TAILQ_FIRST(&roll->members)->session);
}

void roll_drain(void)
{
    struct table_cursor cursor = {0};
    const struct member *member;

    is_draining = true;
    for (const struct roll *roll; (roll = table_next(&rolls, &cursor));) {
        TAILQ_FOREACH (member, &roll->members, in_roll)
            task_wake(member->task);
    }
}

bool roll_is_draining(void)
{
    return is_draining;
}

bool roll_is_empty(void)
{
    return rolls.count == 0;
}
