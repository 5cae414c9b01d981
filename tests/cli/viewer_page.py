"""Reading the replay page as a person does."""

TABLES = """id => Object.fromEntries([...document.querySelectorAll(`#${id} table`)].map(table => [
    table.closest(".block").querySelector("h3").firstChild.textContent,
    [...table.tBodies[0].rows].map(row => [...row.cells].map(cell => cell.innerText))]))"""
PIXELS = """(canvas, places) => places.map(([x, y]) => [...canvas.getContext("2d").getImageData(x, y, 1, 1).data])"""
OVERFLOWING = """() => [...document.querySelectorAll("body *")].filter(node => {
    const { left, right, width } = node.getBoundingClientRect();
    return width && (left < -1 || right > document.documentElement.clientWidth + 1);
}).map(node => node.outerHTML.slice(0, 80))"""


class Viewer:
    """A Playwright page, and what a reader sees on it."""

    def __init__(self, page):
        self.page = page

    def __getattr__(self, name):
        return getattr(self.page, name)

    def ready(self):
        self.page.wait_for_selector("main[aria-busy=false]")
        return self

    def tables(self, part="tables"):
        return self.ready().evaluate(TABLES, part)

    def facts(self):
        return dict(text.split("\n") for text in self.ready().locator("#facts div").all_inner_texts())

    def where(self):
        """The episode and the step, on which the menu, the slider, the field and the facts must agree."""
        (step,) = {self.facts()["step"], self.input_value("#slider"), self.input_value("#step")}
        return int(self.input_value("#episode")), int(step)

    def selection(self):
        return self.ready().locator("#details h3").first.inner_text()

    def episodes(self):
        return self.locator("#episode option").evaluate_all("options => options.map(each => Number(each.value))")

    def cell(self, x, y, columns=6, rows=4):
        """Where a cell of the board is, in the canvas."""
        box = self.locator("#board").bounding_box()
        side = (min(box["width"], box["height"] * columns / rows) - 2) / columns
        left, top = (box["width"] - side * columns) / 2, (box["height"] - side * rows) / 2
        return {"x": left + (x + 0.5) * side, "y": top + (y + 0.5) * side}

    def colors(self, places):
        pixels = self.locator("#board").evaluate(PIXELS, [[each["x"], each["y"]] for each in places])
        return [pixel[:3] for pixel in pixels]

    def dot(self, selector, number=0):
        box = self.locator(f"#returns circle{selector}").nth(number).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def chart(self, name):
        return self.locator(".series", has=self.page.get_by_role("heading", name=name, exact=True))
