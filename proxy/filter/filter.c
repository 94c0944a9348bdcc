#include "proxy/filter/filter.h"

bool filter_charge(const struct filter *filter, struct charge *charge, size_t size,
                   struct part *error)
{
    while (filter->below)
        filter = filter->below;
    bool has_grown = memory_charge(charge, filter->session, size);

    /* Before its lease an exchange has no session, and holds only a preview of its body. */
    if (!has_grown || !filter->session || !memory_is_over(filter->session))
        return true;
    *error = part_error(REFUSAL_RATE_LIMITED, MEMORY_REFUSAL "; " MEMORY_HINT);
    return false;
}

void filter_free(struct filter *top)
{
    while (top && top->free) {
        struct filter *below = top->below;
        top->free(top);
        top = below;
    }
}
