#include "sandbox/view/view_spec.h"

void view_spec_free(struct view_spec *spec)
{
    strlist_free(&spec->read);
    strlist_free(&spec->write);
    strlist_free(&spec->protect);
    strlist_free(&spec->hide);
    strlist_free(&spec->sources);
    strlist_free(&spec->arguments);
    strlist_free(&spec->show);
}
