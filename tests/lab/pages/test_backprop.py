from .acting import copied_script, expect, press


def test_backpropagation_goes_forward_back_and_downhill(visit):
    page = visit("#backprop")
    equation = page.locator(".equation")
    expect(equation).to_have_text("z₁= w₁ · x₁ + w₂ · x₂ + b₁= 0.5 · 1 + (−0.3) · 0.5 + 0.1= 0.45")
    page.get_by_label("x₂", exact=True).fill("2")
    expect(equation).to_contain_text("(−0.3) · 2 + 0.1= 0")
    for step in range(2, 9):
        press(page, "Next →")
        expect(page.locator(".phase")).to_contain_text(f" {step} of")
    expect(equation).to_contain_text("δ₃= (o − t) · o · (1 − o)")
    page.locator(".backward button").last.click()
    press(page, "Next →")
    expect(equation).to_contain_text("takes E from")
    before, after = equation.locator("b").inner_text().split(" to ")
    page.locator(".now .primary").click()
    expect(page.locator(".node", has_text="loss").locator(".value")).to_have_text(after)
    assert float(after) < float(before) and f"{copied_script(page)['before'].item():.4g}" == after
