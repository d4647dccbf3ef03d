// Starts `opdsl lsp` for .op files. The colours come from the grammar, and need none of this.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("opdsl").get("command"), args: ["lsp"] };
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "opdsl" }));
  client = new LanguageClient("opdsl", "opdsl", server, { documentSelector });
  return client.start();
};

exports.deactivate = () => client?.stop();
