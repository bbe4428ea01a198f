cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass

cdef class Turns:
    cdef pthread_mutex_t lock
    cdef pthread_cond_t freed
    cdef readonly double patience
    cdef const void *holder
    cdef double held_since
    cdef void take(self, const void *who) noexcept nogil
    cdef void give_up(self, const void *who) noexcept nogil
