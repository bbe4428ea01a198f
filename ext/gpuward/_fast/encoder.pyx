# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
"""Fills numbers into a pre-rendered Prometheus page."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.math cimport fabs, isfinite, round
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, strlen

cdef extern from "Python.h":
    char *PyOS_double_to_string(double value, char code, int precision, int flags, int *kind) except NULL

cdef enum:
    LONGEST_NUMBER = 32
    DECIMALS = 6

cdef double DECIMAL_SCALE = 1e6
cdef double LARGEST_EXACT = 9007199254740992.0

cdef struct Line:
    const char *text
    size_t length
    const double *value  # NULL for a family's header.


cdef char *write_digits(char *out, uint64_t number, int at_least) noexcept nogil:
    cdef char digits[20]
    cdef int count = 0
    while number or count < at_least:
        digits[count] = <char>(c"0" + number % 10)
        number //= 10
        count += 1
    while count:
        count -= 1
        out[0] = digits[count]
        out += 1
    return out


cdef char *write_number(char *out, double value) except NULL:
    """The text parses back to exactly `value`."""
    cdef double size = fabs(value)
    cdef double scaled = round(size * DECIMAL_SCALE)
    cdef bint whole = size < LARGEST_EXACT and size == <double><uint64_t>size
    cdef char *text
    cdef size_t length
    if not whole and (scaled >= LARGEST_EXACT or scaled / DECIMAL_SCALE != size):
        text = PyOS_double_to_string(value, c"r", 0, 0, NULL)
        length = strlen(text)
        memcpy(out, text, length)
        PyMem_Free(text)
        return out + length
    if value < 0:
        out[0] = c"-"
        out += 1
    if whole:
        return write_digits(out, <uint64_t>size, 1)
    out = write_digits(out, <uint64_t>scaled // <uint64_t>DECIMAL_SCALE, 1)
    out[0] = c"."
    out = write_digits(out + 1, <uint64_t>scaled % <uint64_t>DECIMAL_SCALE, DECIMALS)
    while out[-1] == c"0":
        out -= 1
    return out


cdef class Template:
    """`families`: (header, [(name and labels, array of doubles, position), ...]) each.

    A series whose value is not finite is left out, and so is a family with no series left.
    """

    cdef bytes text
    cdef dict arrays
    cdef Line *lines
    cdef size_t count
    cdef char *scratch

    def __cinit__(self, families):
        cdef const double[::1] view
        cdef size_t position
        rows = []
        for header, series in families:
            rows.append((header, None, 0))
            rows.extend(series)
        self.text = b"".join([row[0] for row in rows])
        self.arrays = {}
        self.lines = <Line *>PyMem_Calloc(len(rows) + 1, sizeof(Line))
        self.scratch = <char *>PyMem_Malloc(<size_t>len(self.text) + len(rows) * LONGEST_NUMBER)
        if self.lines == NULL or self.scratch == NULL:
            raise MemoryError
        cdef const char *cursor = self.text
        for text, values, position in rows:
            self.lines[self.count] = Line(cursor, len(text), NULL)
            if values is not None:
                # The buffer stays exported, so the array can neither move nor be freed.
                if id(values) not in self.arrays:
                    view = values
                    self.arrays[id(values)] = view
                view = self.arrays[id(values)]
                self.lines[self.count].value = &view[position]
            cursor += <size_t>len(text)
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.lines)
        PyMem_Free(self.scratch)

    def render(self, bytes tail not None=b""):
        """The page with its present values, followed by `tail`."""
        cdef Py_ssize_t length = self.fill(self.scratch) - self.scratch
        cdef bytes page = PyBytes_FromStringAndSize(NULL, length + len(tail))
        memcpy(PyBytes_AS_STRING(page), self.scratch, <size_t>length)
        memcpy(PyBytes_AS_STRING(page) + length, <const char *>tail, <size_t>len(tail))
        return page

    cdef char *fill(self, char *out) except NULL:
        cdef Line *header = NULL
        cdef Line *line
        cdef size_t position
        for position in range(self.count):
            line = &self.lines[position]
            if line.value == NULL:
                header = line
            elif isfinite(line.value[0]):
                if header != NULL:
                    memcpy(out, header.text, header.length)
                    out += header.length
                    header = NULL
                memcpy(out, line.text, line.length)
                out = write_number(out + line.length, line.value[0])
                out[0] = c"\n"
                out += 1
        return out
