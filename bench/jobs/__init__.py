"""One module a job. Every function below also takes the case's parameters as keywords.

`IS_SUPERVISED`
    Optional: true if the job needs `problem.y`.
`format_title()`
    The job in words.
`run_iadgpu(problem)` and `PEERS`, a dict of such functions by library
    The calls that are timed. Arrays in our answer count as output, not as working memory.
`assess_answer(problem, answer)`
    A dict of metrics about anyone's answer, such as its `error` in the module's `ERROR` format.
    Under `labels` go a peer's host labels that ours must equal, with -1 for unfinished rows.
    Under `matrix` go the bytes of a matrix that the method needs, which the memory budget allows.
`check_answer(problem, answer, metrics)`
    Raises `WrongAnswer` unless our answer is right.
"""
