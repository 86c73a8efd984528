"""Ground and objects of a generated airborne survey, whose true labels are known."""

from bench.case import require

IS_SUPERVISED = True
ERROR = "{:.2%} of points wrong"
PEERS = {}


def format_title():
    return "Ground and objects"


def run_iadgpu(problem):
    from iadgpu.pointcloud import segment_objects

    return segment_objects(problem.X)


def assess_answer(problem, answer):
    """A point is wrong unless its label is that of a sample point of its true object or ground."""
    xp, expected = problem.xp, problem.xp.asarray(problem.y) + 1
    labels = xp.zeros(int(expected.max()) + 1, answer.dtype)
    labels[expected] = answer
    labels[0] = -2
    is_merged = xp.bincount(labels + 2)[answer + 2] > 1
    is_wrong = (answer != labels[expected]) | ((answer < 0) != (expected == 0))
    return {"error": float((is_wrong | (is_merged & (answer >= 0))).mean())}


def check_answer(problem, answer, metrics):
    require(metrics["error"] < 0.02, ERROR.format(metrics["error"]))
