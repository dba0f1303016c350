"""A report as a browser would parse it."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements = []
        self.links_in_pictures = []
        self._pieces = []
        self._starts = {}
        self._in_picture = False
        self.feed(source)
        self.text = "".join(self._pieces)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.elements.append((tag, attributes))
        self._in_picture |= tag == "svg"
        if "id" in attributes:
            assert attributes["id"] not in self._starts
            self._starts[attributes["id"]] = len(self._pieces)
        if self._in_picture and "href" in attributes:
            self.links_in_pictures.append(attributes["href"])

    def handle_endtag(self, tag):
        self._in_picture &= tag != "svg"

    def handle_data(self, data):
        self._pieces.append(data)

    def text_of(self, link):
        """The first text in the element that a link leads to."""
        return next(filter(str.strip, self._pieces[self._starts[link.removeprefix("#")] :]))

    def is_inert(self):
        """Whether it has only its own script, loads nothing, and has no link that leads nowhere."""
        tags = [tag for tag, _ in self.elements]
        names = {name for _, attributes in self.elements for name in attributes}
        links = {attributes.get("href", "./") for _, attributes in self.elements} - {"data:,"}
        return (
            tags.count("script") == 1
            and "img" not in tags
            and not any(name.startswith(("on", "src")) for name in names)
            and all(link.startswith("./") or link[1:] in self._starts for link in links)
        )
