#include "proxy/filter/budget.h"

bool budget_charge(struct charge *charge, const struct filter *filter, size_t size,
                   struct part *error)
{
    while (filter->below)
        filter = filter->below;
    bool has_grown = memory_charge(charge, filter->session, size);

    /* Before its lease an exchange has no session, and holds only a preview. */
    if (!has_grown || !filter->session || !memory_is_over(filter->session))
        return true;
    *error = part_error(REFUSAL_RATE_LIMITED, MEMORY_REFUSAL "; " MEMORY_HINT);
    return false;
}
