"""inline, fold, cse and dce."""

from tests.passes.rewrites import assert_becomes, assert_stays


def test_nested_calls_are_inlined():
    before = """graph(%x: f32[2]) {
      %y = call(%x, body=graph(%a: f32[2]) {
        %b = call(%a, body=graph(%c: f32[2]) { %d = exp(%c) return %d })
        %e = add(%a, %b)
        return %e
      })
      return %y
    }"""
    assert_becomes(
        "inline", before, "graph(%x: f32[2]) { %e = exp(%x) %y = add(%x, %e) return %y }"
    )


def test_a_scan_of_many_steps_is_not_inlined():
    assert_stays(
        "inline",
        """graph(%x: f32[2]) {
          %y = scan(%x, length=2, carries=1, sequences=0, reverse=false,
                    body=graph(%a: f32[2]) { %b = sin(%a) return %b })
          return %y
        }""",
    )


def test_literals_are_folded():
    before = """graph() {
      %a = constant(value=i64[3]{7,-7,9})
      %b = constant(value=i64[3]{2,2,3})
      %c = div(%a, %b)
      return %c
    }"""
    assert_becomes("fold", before, "graph() { %c = constant(value=i64[3]{3,-3,3}) return %c }")


def test_weights_are_not_folded():
    assert_stays("fold", "graph() { %w = weight(slot=0, type=f32[2]) %y = neg(%w) return %y }")


def test_duplicates_merge_in_either_order_of_operands():
    before = """graph(%x: f32[2,2], %y: f32[2,2]) {
      %a = add(%x, %y)
      %b = add(%y, %x)
      %c = reduce(%a, axes=[0], combine="add")
      %d = reduce(%b, axes=[0], combine="add")
      return %c, %d
    }"""
    after = """graph(%x: f32[2,2], %y: f32[2,2]) {
      %a = add(%x, %y)
      %c = reduce(%a, axes=[0], combine="add")
      return %c, %c
    }"""
    assert_becomes("cse", before, after)


def test_lookalikes_do_not_merge():
    assert_stays(
        "cse",
        """graph(%x: f32[2,2], %y: f32[2,2]) {
          %a = sub(%x, %y)
          %b = sub(%y, %x)
          %c = reduce(%x, axes=[0], combine="add")
          %d = reduce(%x, axes=[1], combine="add")
          %e = constant(value=f32[]{0.0})
          %f = constant(value=f32[]{-0.0})
          return %a, %b, %c, %d, %e, %f
        }""",
    )


SCAN = """graph(%x: f32[2], %xs: f32[5,2]) {{
  %a, %b, %ys = scan(%x, %x, %xs, length=5, carries=2, sequences=1, reverse=false,
    body=graph(%a: f32[2], %b: f32[2], %x: f32[2]) {{
      %c = sin(%a)
      %d = add(%a, %b)
      %y = mul(%x, %d)
      return %c, %d, %y
    }})
  return {}
}}"""


def test_a_scan_drops_what_nothing_reads():
    after = """graph(%x: f32[2], %xs: f32[5,2]) {
      %a = scan(%x, length=5, carries=1, sequences=0, reverse=false,
                body=graph(%a: f32[2]) { %c = sin(%a) return %c })
      return %a
    }"""
    assert_becomes("dce", SCAN.format("%a"), after)


def test_a_scan_keeps_the_states_that_an_output_needs():
    assert_stays("dce", SCAN.format("%ys"))
