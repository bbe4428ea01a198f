# cython: language_level=3, autotestdict=False, auto_pickle=False, cdivision=True
"""Fills numbers into a pre-rendered Prometheus page."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_DECREF, PyObject
from libc.math cimport fabs, isfinite, round
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, strlen

cdef extern from "Python.h":
    char *PyOS_double_to_string(double value, char code, int precision, int flags, int *kind) except NULL
    PyObject *PyBytes_FromStringAndSize(const char *text, Py_ssize_t length) except NULL
    char *PyBytes_AS_STRING(PyObject *text)
    Py_ssize_t PyBytes_GET_SIZE(PyObject *text)
    int _PyBytes_Resize(PyObject **text, Py_ssize_t length) except -1

cdef enum:
    PARTS = 3
    LONGEST_NUMBER = 32
    DECIMALS = 6

cdef double DECIMAL_SCALE = 1e6
cdef double LARGEST_EXACT = 9007199254740992.0

cdef struct Line:
    PyObject *parts[PARTS]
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
    """Write text that parses back to exactly `value`, and return where it ends."""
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


cdef char *write_text(char *out, PyObject *text) noexcept:
    memcpy(out, PyBytes_AS_STRING(text), <size_t>PyBytes_GET_SIZE(text))
    return out + PyBytes_GET_SIZE(text)


cdef class Template:
    """A Prometheus page whose text is fixed, and whose numbers are read at each render.

    Each of `families` is (header, name, [(labels, more labels, array of doubles, position), ...]).
    A line is its three texts and its value, and equal texts are kept once. A series whose value is
    not finite is left out, and so is a family with no series left.
    """

    cdef dict texts, arrays
    cdef Line *lines
    cdef size_t count
    cdef Py_ssize_t longest  # No page can be longer than this.

    def __cinit__(self, list families not None):
        cdef size_t room = sum([1 + len(series) for _, _, series in families])
        self.texts, self.arrays = {}, {}
        self.lines = <Line *>PyMem_Calloc(room + 1, sizeof(Line))
        if self.lines == NULL:
            raise MemoryError
        for header, name, series in families:
            self.add((header, b"", b""), NULL, room)
            for labels, more, values, position in series:
                self.add((name, labels, more), self.address(values, position), room)

    def __dealloc__(self):
        PyMem_Free(self.lines)

    cdef const double *address(self, values, size_t position) except NULL:
        cdef const double[::1] view
        # The buffer stays exported, so the array can neither move nor be freed.
        if id(values) not in self.arrays:
            view = values
            self.arrays[id(values)] = view
        view = self.arrays[id(values)]
        return &view[position]

    cdef int add(self, tuple parts, const double *value, size_t room) except -1:
        cdef bytes text
        if self.count == room:
            raise ValueError("a family has more series than it said")
        for number in range(PARTS):
            text = self.texts.setdefault(parts[number], parts[number])
            self.longest += len(text)
            self.lines[self.count].parts[number] = <PyObject *>text
        self.lines[self.count].value = value
        self.longest += LONGEST_NUMBER
        self.count += 1
        return 0

    def render(self, bytes tail not None=b""):
        """The page with its present values, followed by `tail`."""
        cdef PyObject *page = PyBytes_FromStringAndSize(NULL, self.longest + len(tail) + 2)
        cdef char *end
        try:
            end = write_text(self.fill(PyBytes_AS_STRING(page)), <PyObject *>tail)
        except MemoryError:
            Py_DECREF(<object>page)
            raise
        _PyBytes_Resize(&page, end - PyBytes_AS_STRING(page))
        result = <object>page
        Py_DECREF(result)
        return result

    cdef char *fill(self, char *out) except NULL:
        cdef PyObject *header = NULL
        cdef Line *line
        cdef size_t position, part
        for position in range(self.count):
            line = &self.lines[position]
            if line.value == NULL:
                header = line.parts[0]
            elif isfinite(line.value[0]):
                if header != NULL:
                    out = write_text(out, header)
                    header = NULL
                for part in range(PARTS):
                    out = write_text(out, line.parts[part])
                out = write_number(out, line.value[0])
                out[0] = c"\n"
                out += 1
        return out
