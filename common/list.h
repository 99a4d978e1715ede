/* Intrusive doubly linked lists.
 *
 * A head needs rfs_list_init. A member needs only to be zeroed, and may be removed twice.
 */
#ifndef RFS_COMMON_LIST_H
#define RFS_COMMON_LIST_H

#include "common/basics.h"

struct rfs_list {
    struct rfs_list *next;
    struct rfs_list *previous;
};

static inline void rfs_list_init(struct rfs_list *head)
{
    head->next = head;
    head->previous = head;
}

static inline bool rfs_list_empty(const struct rfs_list *head)
{
    return head->next == head;
}

static inline bool rfs_list_linked(const struct rfs_list *member)
{
    return member->next != NULL;
}

static inline void rfs_list_remove(struct rfs_list *member)
{
    if (!rfs_list_linked(member))
        return;
    member->next->previous = member->previous;
    member->previous->next = member->next;
    member->next = NULL;
    member->previous = NULL;
}

/* Puts a member that is on no list right after `place`, which is a head or another member. */
static inline void rfs_list_prepend(struct rfs_list *place, struct rfs_list *member)
{
    member->previous = place;
    member->next = place->next;
    place->next->previous = member;
    place->next = member;
}

static inline void rfs_list_append(struct rfs_list *head, struct rfs_list *member)
{
    rfs_list_prepend(head->previous, member);
}

/* Initializes `to` and moves every member of `from` onto it. */
static inline void rfs_list_take_all(struct rfs_list *to, struct rfs_list *from)
{
    rfs_list_init(to);
    if (rfs_list_empty(from))
        return;
    *to = *from;
    to->next->previous = to;
    to->previous->next = to;
    rfs_list_init(from);
}

static inline void *rfs_list_owner(const struct rfs_list *head, struct rfs_list *member,
                                   size_t offset)
{
    return member == head ? NULL : (char *)member - offset;
}

static inline void *rfs_list_pop(struct rfs_list *head, size_t offset)
{
    struct rfs_list *first = head->next;

    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->previous = head;
    first->next = NULL;
    first->previous = NULL;
    return (char *)first - offset;
}

/* These three give NULL at the end of the list. */
#define RFS_LIST_FIRST(head, type, member)                                                         \
    ((type *)rfs_list_owner(head, (head)->next, offsetof(type, member)))
#define RFS_LIST_NEXT(head, item, type, member)                                                    \
    ((type *)rfs_list_owner(head, (item)->member.next, offsetof(type, member)))
#define RFS_LIST_POP(head, type, member) ((type *)rfs_list_pop(head, offsetof(type, member)))

/* The body may remove or free `item`, but no other member. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a declarator. */
#define RFS_LIST_EACH(head, item, type, member)                                                    \
    for (type *item = RFS_LIST_FIRST(head, type, member), *item##_next = NULL;                     \
         item && (item##_next = RFS_LIST_NEXT(head, item, type, member), true);                    \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
